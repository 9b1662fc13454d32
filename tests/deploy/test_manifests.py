"""The manifests, before a real kube-apiserver. KUBERAY_CRDS names a folder with KubeRay's CRDs."""

import json
import os
import re
import secrets
import shutil
import subprocess
import tomllib
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from packaging.requirements import Requirement

from tests.deploy.manifests import (
    K8S,
    KUSTOMIZATIONS,
    NEEDS_KUBECTL,
    check_rules,
    edited_overlay,
    of_kind,
    pod_templates,
    quantity,
    render,
)
from tests.helpers import ROOT
from tests.processes import free_port, wait_until

CRDS = os.environ.get("KUBERAY_CRDS")
STRICT = ("--server-side", "--dry-run=server", "--validate=strict", "--warnings-as-errors")


class ApiServer(ExitStack):
    def start(self, folder):
        etcd, peer, port = free_port(), free_port(), free_port()
        etcd, peer, token = (
            f"http://127.0.0.1:{etcd}",
            f"http://127.0.0.1:{peer}",
            secrets.token_hex(),
        )
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "key.pem").write_bytes(key)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        commands = [
            f"etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
            f"--listen-peer-urls={peer} --unsafe-no-fsync",
            f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs "
            "--service-account-issuer=test --service-account-key-file=key.pem "
            "--service-account-signing-key-file=key.pem --token-auth-file=tokens.csv "
            "--authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16",
        ]
        log = self.enter_context((folder / "servers.log").open("w"))
        for command in commands:
            process = subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
            self.callback(process.wait)
            self.callback(process.kill)
        server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        self.env = os.environ | {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
        wait_until(lambda: self.run("kubectl get --raw /readyz", check=False) == "ok")

    def run(self, command, objects=None, check=True):
        listed = objects and json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        done = subprocess.run(
            command, shell=True, input=listed, env=self.env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def check(self, objects):
        check_rules(objects)
        pods = [
            template
            | {"apiVersion": "v1", "kind": "Pod"}
            | {"metadata": template["metadata"] | {"name": role, "namespace": "study"}}
            for role, template in pod_templates(objects).items()
        ]
        known = [each for each in objects if each["kind"] != "LocalQueue"]  # See test_kueue.py.
        self.run(f"kubectl apply {' '.join(STRICT)} -f -", known + pods)


@pytest.fixture(scope="module", params=[pytest.param("server", marks=pytest.mark.integration)])
def api(tmp_path_factory):
    if not (CRDS and all(map(shutil.which, ("kubectl", "etcd", "kube-apiserver")))):
        pytest.skip("needs KUBERAY_CRDS, kubectl, etcd and kube-apiserver")
    with ApiServer() as api:
        api.start(tmp_path_factory.mktemp("api"))
        api.run('kubectl apply --server-side -f "$KUBERAY_CRDS"')
        wait_until(lambda: "rayjobs" in api.run("kubectl get --raw /apis/ray.io/v1", check=False))
        api.run(f"kubectl apply -f {K8S}/base/namespace.yaml")
        api.run("kubectl -n study create serviceaccount default")  # No controller runs.
        yield api


@pytest.mark.parametrize("name", KUSTOMIZATIONS)
def test_every_kustomization_is_accepted(api, name):
    api.check(render(K8S / name))


def test_the_components_combine(api, tmp_path):
    objects = render(edited_overlay(tmp_path, ["multi-gpu", "spot", "s3", "offline", "kueue"]))
    api.check(objects)
    for role, template in pod_templates(objects).items():
        affinity = json.dumps(template["spec"]["affinity"])
        assert ('"In"' in affinity, '"NotIn"' in affinity) == (role == "worker", role != "worker")
        for container in template["spec"]["containers"] + template["spec"].get(
            "initContainers", []
        ):
            assert re.match(r"(registry\.example\.com|docker\.io)/", container["image"])


@pytest.mark.parametrize(
    ("file", "right", "wrong", "words"),
    [
        ("rayjob", "idleTimeoutSeconds", "idleTimeoutSecond", "idleTimeoutSecond"),
        ("rayjob", "backoffLimit: 3", "backoffLimit: 3.5", "backoffLimit"),
        ("rayjob", "Escalation: false", "Escalation: true", "violates PodSecurity"),
        ("rayjob", "K8sJobMode", "JobMode", "submissionMode"),
        ("rayjob", "minReplicas: 0", "minReplicas: 9", "replicas"),
        ("rayjob", "{backoffLimit: 0}", "{backoffLimit: 2}", "a lost head"),
        ("rayjob", "claimName: cache", "claimName: models", "a claim"),
        ("postgres", "runAsUser: 999", "runAsUser: 0", "PodSecurity"),
    ],
)
def test_a_broken_manifest_is_caught(api, tmp_path, file, right, wrong, words):
    path = shutil.copytree(K8S, tmp_path / "k8s") / "base" / f"{file}.yaml"
    path.write_text(path.read_text().replace(right, wrong))
    with pytest.raises(AssertionError, match=words):
        api.check(render(path.parent))


def test_two_studies_and_the_documented_commands(api, tmp_path):
    def documented(start):
        page = (ROOT / "docs/kubernetes.md").read_text("utf-8").replace("\\\n", "")
        return next(line for line in page.splitlines() if line.startswith(f"    {start}"))

    def named(kinds):
        return json.loads(api.run(f"kubectl -n study get {kinds} -o json"))["items"]

    edited_overlay(tmp_path, name="second-one", pods=7)
    for name in ("mine", "second-one"):
        api.run(f"cd {tmp_path} && " + documented("kubectl apply -k").replace("mine", name))
    api.run(documented("kubectl -n study create secret generic passwords"))

    wanted = re.findall(r"passwords, key: (\w+)", "".join(map(_text, K8S.glob("base/*.yaml"))))
    assert named("secrets")[0]["data"].keys() == set(wanted)
    maps = {each["metadata"]["name"]: each["data"] for each in named("configmaps")}
    policies = {each["metadata"]["name"]: json.dumps(each["spec"]) for each in named("netpol")}
    for job, (name, pods) in zip(named("rayjobs"), (("first", 4), ("second-one", 7)), strict=True):
        head = pod_templates([job])["head"]
        settings = maps[head["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"]]
        (group,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
        assert (job["metadata"]["name"], group["maxReplicas"]) == (name, pods)
        assert (settings["NAME"], settings["WORKER_PODS"]) == (name, str(pods))
        assert {t["metadata"]["labels"]["study"] for t in pod_templates([job]).values()} == {name}
        assert re.findall(r'"study": "(.*?)"', policies[f"ray-{name}"]) == [name] * 3

    api.run(documented("kubectl -n study delete rayjob,"))
    assert not named("rayjobs,deployments,statefulsets")
    claims = named("pvc")
    assert len(claims) == 5 and not any("deletionTimestamp" in c["metadata"] for c in claims)
    assert named("secrets")


def _text(path):
    return path.read_text("utf-8")


@NEEDS_KUBECTL
@pytest.mark.parametrize(("component", "gpus"), [("spot", 1), ("cpu", 0), ("multi-gpu", 4)])
def test_a_pod_has_a_trials_gpus_and_the_users_cap_holds(tmp_path, component, gpus):
    objects = render(edited_overlay(tmp_path, [component], pods=3))
    (group,) = of_kind(objects, "RayJob")[0]["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    (settings,) = (m["data"] for m in of_kind(objects, "ConfigMap") if "NAME" in m["data"])
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    asked = int(settings["GPUS_PER_WORKER"]) * int(settings["WORKERS_PER_TRIAL"])
    assert limits.get("nvidia.com/gpu", 0) == asked == gpus
    assert group["maxReplicas"] == int(settings["WORKER_PODS"]) == 3


@NEEDS_KUBECTL
def test_the_overlays_storage_class_reaches_the_shared_volumes(tmp_path):
    path = edited_overlay(tmp_path) / "kustomization.yaml"
    path.write_text(re.sub(r"(?m)^# (patches:|  )", r"\1", _text(path)))
    claims = of_kind(render(path.parent), "PersistentVolumeClaim")
    on_nfs = {c["metadata"]["name"] for c in claims if c["spec"].get("storageClassName") == "nfs"}
    assert on_nfs == {"cache", "data", "studies"}


@NEEDS_KUBECTL
@pytest.mark.parametrize(("name", "gpus"), [("base", 1), ("overlays/multi-gpu", 4)])
def test_the_pods_have_the_memory_that_the_page_adds_up(name, gpus):
    table = _text(ROOT / "docs/kubernetes.md").partition("## Memory")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)\| ([\d.]*) ?\| ([\d.]*) ?\|$", table)
    pods = pod_templates(render(K8S / name))
    for column, (role, copies) in enumerate([("head", 1), ("worker", gpus)]):
        *parts, total = (float(row[column] or 0) for row in rows)
        assert total == pytest.approx(sum(parts))
        resources = pods[role]["spec"]["containers"][0]["resources"]
        assert resources["requests"]["memory"] == resources["limits"]["memory"]
        # Ray kills workers at 95% of a pod's memory.
        assert copies * total * 2**30 < 0.95 * quantity(resources["limits"]["memory"])


def test_the_lock_suits_the_project_and_the_manifests():
    locked = dict(re.findall(r"(?m)^(.+)==(.+)$", _text(ROOT / "docker/requirements.txt")))
    assert re.search(r"rayVersion: (\S+)", _text(K8S / "base/rayjob.yaml"))[1] == locked["ray"]
    project = tomllib.loads(_text(ROOT / "pyproject.toml"))["project"]
    for line in project["dependencies"] + project["optional-dependencies"]["cluster"]:
        wanted = Requirement(line)
        assert locked[wanted.name.replace(".", "-")] in wanted.specifier, "Run docker/lock."
