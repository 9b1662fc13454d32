"""What Kueue asks of a RayJob and its queues, from its webhook, its API types and its docs."""

from collections import Counter

from tests.deploy.manifests import of_kind, pod_templates, quantity

API_VERSION = "kueue.x-k8s.io/v1beta2"  # Served from 0.15, and the only one from 0.20.
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MOST_POD_SETS = 8  # Later releases allow more.


def check_admission(objects):
    """What the job is charged, if Kueue would admit it to the empty queue among `objects`."""
    (job,) = of_kind(objects, "RayJob")
    _check_job(job)
    own = [each for each in objects if each["apiVersion"].startswith("kueue.")]
    assert {each["apiVersion"] for each in own} == {API_VERSION}, "apiVersion"
    named = {(e["kind"], e["metadata"].get("namespace"), e["metadata"]["name"]): e for e in own}
    namespace, labels = job["metadata"]["namespace"], job["metadata"]["labels"]

    def find(kind, name, namespace=None):
        assert (kind, namespace, name) in named, f"no {kind} {name}"
        return named[kind, namespace, name].get("spec")

    queue = find("ClusterQueue", find("LocalQueue", labels[QUEUE_LABEL], namespace)["clusterQueue"])
    if priority := labels.get("kueue.x-k8s.io/priority-class"):
        find("WorkloadPriorityClass", priority)
    assert "namespaceSelector" in queue, "without a namespaceSelector, none is admitted"
    wanted = queue["namespaceSelector"].get("matchLabels", {})
    assert wanted.items() <= {"kubernetes.io/metadata.name": namespace}.items(), "namespace"

    quota = Counter()
    for group in queue["resourceGroups"]:
        (flavor,) = group["flavors"]
        find("ResourceFlavor", flavor["name"])
        amounts = {each["name"]: quantity(each["nominalQuota"]) for each in flavor["resources"]}
        assert list(amounts) == group["coveredResources"], "coveredResources"
        quota.update(amounts)
    charged = _charged(job)
    assert not charged - quota, "over the quota"
    return charged


def _check_job(job):
    spec, cluster = job["spec"], job["spec"]["rayClusterSpec"]
    assert job["apiVersion"] == "ray.io/v1", "apiVersion"
    assert spec["shutdownAfterJobFinishes"], "shutdownAfterJobFinishes"
    assert "clusterSelector" not in spec, "clusterSelector"
    assert not cluster["enableInTreeAutoscaling"], "enableInTreeAutoscaling"
    assert "suspend" not in spec, "Kueue owns suspend"
    # Kueue frees the quota when the job ends, whether or not the pods have gone.
    assert not spec.get("ttlSecondsAfterFinished"), "ttlSecondsAfterFinished"
    pod_sets = ["head", "submitter", *(g["groupName"] for g in cluster["workerGroupSpecs"])]
    assert len(set(pod_sets)) == len(pod_sets) <= MOST_POD_SETS, "pod sets"
    for group in cluster["workerGroupSpecs"]:
        # Kueue charges for `replicas`, but KubeRay starts that number held within the two others.
        assert 0 < group["minReplicas"] == group["replicas"] == group["maxReplicas"], "replicas"


def _charged(job):
    (group,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    charged = Counter()
    for role, template in pod_templates([job]).items():
        for container in template["spec"]["containers"]:
            resources = container["resources"]
            for name, amount in (resources["limits"] | resources["requests"]).items():
                charged[name] += quantity(amount) * (group["replicas"] if role == "worker" else 1)
    return charged
