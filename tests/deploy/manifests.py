"""Renders the kustomizations, and states the rules that an API server does not check."""

import re
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.helpers import ROOT

K8S = ROOT / "k8s"
KUSTOMIZATIONS = ["base", *sorted(f"overlays/{path.name}" for path in K8S.glob("overlays/*"))]
NEEDS_KUBECTL = pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl")
SECONDS_UNTIL_KUBERAY_GIVES_UP = 300  # On a silent head, with no retry.


def kustomize(folder):
    return subprocess.check_output(["kubectl", "kustomize", folder], text=True)


def render(folder):
    return list(YAML(typ="safe").load_all(kustomize(folder)))


def quantity(amount):
    number, unit = re.fullmatch(r"(\d+)(\D*)", str(amount)).groups()
    return int(number) * {"m": 1e-3, "": 1, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}[unit]


def edited_overlay(scratch, components=(), name="first", pods=4, space=None):
    """A copy of overlays/mine, edited as its comments say."""
    if not (scratch / "k8s").exists():
        shutil.copytree(K8S, scratch / "k8s")
    folder = shutil.copytree(K8S / "overlays/mine", scratch / "k8s/overlays" / name)
    text = (folder / "kustomization.yaml").read_text("utf-8")
    for component in components:
        text = text.replace(f"# - ../../components/{component}", f"- ../../components/{component}")
    text = text.replace("NAME=first", f"NAME={name}").replace("PODS=4", f"PODS={pods}")
    (folder / "kustomization.yaml").write_text(text, "utf-8")
    if space:
        shutil.copy(space, folder / "space.yaml")
    return folder


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def pod_templates(objects):
    """By role, with the autoscaler that the operator adds to the head."""
    (job,) = of_kind(objects, "RayJob")
    cluster = job["spec"]["rayClusterSpec"]
    head = cluster["headGroupSpec"]["template"]
    containers = list(head["spec"]["containers"])
    if cluster["enableInTreeAutoscaling"]:
        own = {key: cluster["autoscalerOptions"][key] for key in ("resources", "securityContext")}
        containers.append({"name": "autoscaler", "image": containers[0]["image"]} | own)
    templates = [
        *(each["spec"]["template"] for each in of_kind(objects, "Deployment", "StatefulSet")),
        job["spec"]["submitterPodTemplate"],
        head | {"spec": head["spec"] | {"containers": containers}},
        *(group["template"] for group in cluster["workerGroupSpecs"]),
    ]
    return {template["metadata"]["labels"]["role"]: template for template in templates}


def check_rules(objects):
    """The operator's own, and ours."""
    (job,) = of_kind(objects, "RayJob")
    spec, cluster = job["spec"], job["spec"]["rayClusterSpec"]
    assert re.fullmatch(r"[a-z]([a-z0-9-]{0,45}[a-z0-9])?", job["metadata"]["name"]), "name"
    assert spec["submissionMode"] == "K8sJobMode", "submissionMode"
    assert spec["shutdownAfterJobFinishes"] and cluster["authOptions"]["mode"] == "token"
    assert spec["backoffLimit"] > 0 or "check.sh" in spec["entrypoint"]
    _check_a_lost_head_is_retried(spec)
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    from_zero = cluster["enableInTreeAutoscaling"] and "launch.sh" in spec["entrypoint"]
    for group in cluster["workerGroupSpecs"]:
        at_first = 0 if from_zero else group["maxReplicas"]
        assert group["replicas"] == group["minReplicas"] == at_first, "replicas"
        assert group["maxReplicas"] > 0
    for policy in of_kind(objects, "NetworkPolicy"):
        ports = [p for rule in policy["spec"].get("ingress", []) for p in rule.get("ports", [])]
        assert not any("endPort" in port for port in ports), "some network plugins ignore endPort"
    assert not of_kind(objects, "Secret", "Ingress")
    assert not any("type" in service["spec"] for service in of_kind(objects, "Service"))

    maps, claims = (
        {each["metadata"]["name"] for each in of_kind(objects, kind)}
        for kind in ("ConfigMap", "PersistentVolumeClaim")
    )
    for role, template in pod_templates(objects).items():
        pod = template["spec"]
        if role in ("head", "worker", "submitter"):
            assert pod["restartPolicy"] == "Never"
        if role in ("head", "worker", "mlflow", "postgres"):
            assert {"readinessProbe", "livenessProbe"} <= pod["containers"][0].keys(), "probes"
        for container in pod["containers"] + pod.get("initContainers", []):
            assert {"cpu", "memory"} <= container["resources"]["requests"].keys(), "resources"
            assert container["resources"]["limits"]["memory"], "resources"
            for source in container.get("envFrom", []):
                assert "secretRef" in source or source["configMapRef"]["name"] in maps
            for variable in container.get("env", []):
                is_secret = re.search("PASSWORD|SECRET|TOKEN", variable["name"])
                assert not (is_secret and "value" in variable), "a password"
        for volume in pod.get("volumes", []):
            claim, settings = volume.get("persistentVolumeClaim"), volume.get("configMap")
            assert not claim or claim["claimName"] in claims, "a claim"
            assert not settings or settings["name"] in maps, "a ConfigMap"


def _check_a_lost_head_is_retried(spec):
    pod = spec["submitterPodTemplate"]["spec"]
    probe = pod["containers"][0]["livenessProbe"]
    seconds = probe["failureThreshold"] * max(probe["periodSeconds"], probe["timeoutSeconds"])
    seconds += probe["initialDelaySeconds"] + pod["terminationGracePeriodSeconds"]
    submitters = spec["submitterConfig"]["backoffLimit"] + 1
    assert submitters * seconds < SECONDS_UNTIL_KUBERAY_GIVES_UP, "a lost head"
    assert "podAntiAffinity" in pod["affinity"], "a lost head"
