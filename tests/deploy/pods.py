"""Runs the rendered manifests' containers as processes, with their commands, variables and volumes.

It does the part of the kubelet and of KubeRay's operator, and this machine's programs stand for the
images' own.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

from tests.deploy.manifests import of_kind, pod_templates
from tests.helpers import ROOT
from tests.namespaces import HEAD, NODE, QUIET, S3
from tests.processes import wait_until

DASHBOARD = f"http://{HEAD}:8265"


class Pods:
    def __init__(self, cluster, objects):
        self.cluster, self.root, self.templates = cluster, cluster.root, pod_templates(objects)
        self.job = of_kind(objects, "RayJob")[0]["spec"]
        self.maps = {m["metadata"]["name"]: m["data"] for m in of_kind(objects, "ConfigMap")}
        self.passwords = {key: secrets.token_hex(16) for key in ("postgres", "mlflow", "cookies")}
        self.secrets = {"passwords": self.passwords, "s3": S3 | {"BUCKET": "studies"}}
        self.token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        (self.root / "hosts").write_text(f"127.0.0.1 localhost\n{NODE} mlflow postgres\n")
        (self.folder("home") / "ray_bootstrap_config.yaml").write_text("{}")

    def folder(self, name):
        (path := self.root / "volumes" / name).mkdir(parents=True, exist_ok=True)
        path.chmod(0o777)
        return path

    def start_server(self, role):
        pod = self.templates[role]["spec"]
        for container in pod.get("initContainers", []):
            self._run(role, container, container["command"])
        container = pod["containers"][0]
        return self._start(role, container, container["command"])

    def start_ray(self, role):
        cluster, container = self.job["rayClusterSpec"], self._container(role)
        if role == "head":
            # A new pod has none of the last head's files.
            shutil.rmtree(scratch := self.cluster.private / "ray", ignore_errors=True)
            own = ["--head", f"--temp-dir={scratch}"]
            options = cluster["headGroupSpec"]["rayStartParams"] | {"node-ip-address": HEAD}
        else:
            wait = f"until ray health-check --address {HEAD}:6379; do sleep 5; done"
            self._run(role, container, ["bash", "-c", wait], self.token)  # wait-gcs-ready
            own = [
                f"--address={HEAD}:6379",
                f"--num-cpus={container['resources']['limits']['cpu']}",
            ]
            options = cluster["workerGroupSpecs"][0]["rayStartParams"] | {"node-ip-address": NODE}
        flags = [f"--{name}={value}" for name, value in options.items()]
        return self._start(role, container, ["ray", "start", "--block", *own, *flags], self.token)

    def start_submitter(self, entrypoint=None):
        """Each is a new attempt of the RayJob, with an id of its own."""
        (self.root / "submitter.log").unlink(missing_ok=True)
        self.job_id = job = f"first-{secrets.token_hex(3)}"
        at = f"--address {DASHBOARD}"
        healthy = f"import urllib.request as web; web.urlopen('{DASHBOARD}/api/gcs_healthz')"
        script = f"""
            until python -c "{healthy}" 2> /dev/null; do sleep 2; done
            ray job status {at} {job} &> /dev/null ||
                ray job submit {at} --no-wait --submission-id {job} -- \\
                    {entrypoint or self.job["entrypoint"]}
            ray job logs {at} --follow {job}
        """
        return self._as_submitter("submitter", ["bash", "-ce", "--", script])

    def submit(self, entrypoint=None):
        """The job's status, as the operator reads it once the submitter has ended, and its log."""
        assert self.start_submitter(entrypoint).wait(900) == 0, self.log("submitter")
        token = {"Authorization": f"Bearer {self.token['RAY_AUTH_TOKEN']}"}
        with urlopen(Request(f"{DASHBOARD}/api/jobs/{self.job_id}", headers=token)) as reply:
            return json.load(reply)["status"], self.log("submitter")

    def submitter_is_live(self):
        command = self._container("submitter")["livenessProbe"]["exec"]["command"]
        return self._as_submitter("probe", command).wait() == 0

    def await_probes(self, role, process):
        def passes(probe):
            assert process.poll() is None, self.log(role)
            if "exec" in probe:
                inside = ["ip", "netns", "exec", self.cluster.node_namespace]
                return not subprocess.call(inside + probe["exec"]["command"])
            where = f"{HEAD if role == 'head' else NODE}:{probe['httpGet']['port']}"
            with suppress(OSError), urlopen(f"http://{where}{probe['httpGet']['path']}", timeout=5):
                return True
            return False

        probes = [probe for key, probe in self._container(role).items() if key.endswith("Probe")]
        wait_until(lambda: all(map(passes, probes)))

    def log(self, role):
        return (self.root / f"{role}.log").read_text()

    def _container(self, role):
        return self.templates[role]["spec"]["containers"][0]

    def _as_submitter(self, log, command):
        job = {"RAY_DASHBOARD_ADDRESS": f"{HEAD}:8265", "RAY_JOB_SUBMISSION_ID": self.job_id}
        container = self._container("submitter")
        return self._start("submitter", container, command, self.token | job, log)

    def _run(self, role, *arguments):
        assert self._start(role, *arguments).wait(300) == 0, self.log(role)

    def _start(self, role, container, command, injected=None, log=None):
        env = self._environment(container) | (injected or {})
        steps = ["mount -t tmpfs none /mnt", f"mount --bind {self.root}/hosts /etc/hosts"]
        volumes = {v["name"]: v for v in self.templates[role]["spec"].get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            if source := self._volume(volumes[mount["name"]]):
                mode, path = "ro" if mount.get("readOnly") else "rw", mount["mountPath"]
                assert path.startswith("/mnt/")
                steps += [f"mkdir {path}", f"mount --bind -o {mode} {source} {path}"]
        # PostgreSQL refuses root. The others need this machine's Python, which may be root's own.
        user = "setpriv --reuid=nobody --regid=nogroup --clear-groups " * (role == "postgres")
        assignments = shlex.join(f"{name}={value}" for name, value in env.items())
        steps += [f'exec env -i {assignments} {user}"$@"']
        on_head = role in ("head", "submitter")
        namespace = self.cluster.head_namespace if on_head else self.cluster.node_namespace
        arguments = [_expand(argument, env) for argument in command]
        inside = ("ip", "netns", "exec", namespace, "sh", "-c", " && ".join(steps), "sh")
        return self.cluster.start(log or role, *inside, *arguments)

    def _volume(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            return self.folder(claim["claimName"])
        if name := volume.get("configMap", {}).get("name"):
            for file, text in self.maps[name].items():
                (self.folder(name) / file).write_text(text)
            return self.folder(name)
        return None

    def _environment(self, container):
        env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": self.folder("home"),
            "PYTHONPATH": ROOT,
        }
        quiet = ("RAY_USAGE_STATS_ENABLED", "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI")
        env |= {name: QUIET[name] for name in quiet}  # As the image sets them.
        for source in container.get("envFrom", []):
            (kind, reference), *_ = source.items()
            env |= (self.secrets if kind == "secretRef" else self.maps)[reference["name"]]
        for variable in container.get("env", []):
            if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
                env[variable["name"]] = self.secrets[secret["name"]][secret["key"]]
            else:
                env[variable["name"]] = _expand(variable["value"], env)
        return env


def _expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda match: str(env.get(match[1], match[0])), text)
