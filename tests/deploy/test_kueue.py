"""The component `kueue` and its quota, held to Kueue's rules. Kueue itself does not run."""

import re
import textwrap

import pytest
from ruamel.yaml import YAML

from tests.deploy.kueue import QUEUE_LABEL, check_admission
from tests.deploy.manifests import (
    K8S,
    NEEDS_KUBECTL,
    check_rules,
    edited_overlay,
    kustomize,
    of_kind,
    render,
)
from tests.helpers import ROOT

pytestmark = NEEDS_KUBECTL
QUOTA = (K8S / "quota.yaml").read_text("utf-8")


def parsed(text):
    return list(YAML(typ="safe").load_all(text))


@pytest.mark.parametrize(
    ("components", "pods", "gpus"),
    [(["spot", "s3"], 3, 3), (["multi-gpu", "check"], 4, 16), (["cpu"], 1, 0)],
)
def test_a_study_is_charged_for_all_its_gpus(tmp_path, components, pods, gpus):
    objects = render(edited_overlay(tmp_path, ["kueue", *components], pods=pods))
    check_rules(objects)
    assert not of_kind(objects, "ClusterQueue", "ResourceFlavor", "WorkloadPriorityClass")
    assert check_admission(objects + parsed(QUOTA))["nvidia.com/gpu"] == gpus
    # Kueue would otherwise hold the servers back too, or preempt them.
    queued = [each for each in objects if QUEUE_LABEL in each["metadata"].get("labels", {})]
    assert [each["kind"] for each in queued] == ["RayJob"]


def test_a_teams_own_queue_and_the_documented_priority(tmp_path):
    path = edited_overlay(tmp_path, ["kueue"]) / "kustomization.yaml"
    page = (ROOT / "docs/kubernetes.md").read_text("utf-8")
    patch = textwrap.dedent(re.search(r"(?m)^    patches:\n(    .*\n)+", page)[0])
    path.write_text(path.read_text("utf-8").replace("QUEUE=studies", "QUEUE=vision") + patch)
    objects = render(path.parent)
    check_admission(objects + parsed(QUOTA.replace("name: studies", "name: vision")))
    labels = of_kind(objects, "RayJob")[0]["metadata"]["labels"]
    assert labels[QUEUE_LABEL] == "vision"
    assert labels["kueue.x-k8s.io/priority-class"] == "urgent-study"


@pytest.fixture(scope="module")
def job_and_queues():
    documents = kustomize(K8S / "overlays/kueue").split("---\n")
    own = [text for text in documents if re.search("(?m)^kind: (RayJob|LocalQueue)$", text)]
    return "---\n".join([*own, QUOTA])


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("Autoscaling: false", "Autoscaling: true", "enableInTreeAutoscaling"),
        ("Finishes: true", "Finishes: false", "shutdownAfterJobFinishes"),
        ("  entrypoint:", "  suspend: false\n  entrypoint:", "suspend"),
        ("groupName: workers", "groupName: head", "pod sets"),
        (" replicas: 4", " replicas: 0", "replicas"),
        ("v1beta2", "v1beta1", "apiVersion"),
        ("clusterQueue: studies", "clusterQueue: other", "no ClusterQueue"),
        ("metadata.name: study", "metadata.name: other", "namespace"),
        ("nvidia.com/gpu, cpu, memory", "nvidia.com/gpu", "coveredResources"),
        ("nominalQuota: 16", "nominalQuota: 3", "over the quota"),
    ],
)
def test_what_breaks_a_rule_is_caught(job_and_queues, right, wrong, words):
    with pytest.raises(AssertionError, match=words):
        check_admission(parsed(job_and_queues.replace(right, wrong)))
