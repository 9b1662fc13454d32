"""What the manifests start, really running, with no route out."""

import shutil
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from pyarrow import fs

from tests import namespaces as clusters
from tests.deploy.manifests import K8S, NEEDS_KUBECTL, edited_overlay, of_kind, render
from tests.deploy.pods import DASHBOARD, Pods
from tests.helpers import LONG, PRETRAINED, command, write_images, write_space
from tests.namespaces import NODE, Cluster
from tests.processes import assert_mirrored, epochs_recorded, kill_tree, rows, wait_until

pytestmark = [
    pytest.mark.integration,
    NEEDS_KUBECTL,
    pytest.mark.skipif(not clusters.is_possible(), reason="needs what the cluster tests need"),
]
SPACE = {
    "data.source": "/mnt/data/photos",
    "data.memory_mib": 0,  # So that the worker reads the volume itself.
    "model.name": PRETRAINED,
    "model.pretrained": True,
    "model.depth": 4,
    "train.epochs": 4,
    "train.batch_size": 8,
    "train.learning_rate": 3e-4,
    "train.gamma": {"low": 1e-6, "high": 1e-4},
    "search.trials": 2,
    "search.finalists": 1,
}


def status_without_credentials(url, host=None):
    with pytest.raises(HTTPError) as refusal:
        urlopen(Request(url, headers={"Host": host} if host else {}), timeout=30)
    return refusal.value.code


@pytest.mark.parametrize("storage", ["volumes", pytest.param("s3", marks=LONG)])
def test_a_study_runs_on_the_manifests_services(tmp_path, monkeypatch, storage):
    photos = write_images(tmp_path / "photos", {"dark": 40, "light": 40})
    space = write_space(tmp_path, SPACE)
    components = ["cpu", "offline", "kueue", storage]
    objects = render(edited_overlay(tmp_path, components, pods=1, space=space))
    connected = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    command("run", "--space", space, "--data", photos, "--gather", cwd=tmp_path, env=connected)

    with Cluster() as cluster:
        pods = Pods(cluster, objects)
        shutil.copytree(photos, pods.folder("data") / "photos")
        if storage == "s3":
            cluster.start_s3()
        head = pods.start_ray("head")
        pods.await_probes("postgres", pods.start_server("postgres"))
        mlflow = pods.start_server("mlflow")

        status, output = pods.submit()  # There is no worker yet, and no weights.
        assert status == "FAILED" and "cannot get the pretrained weights" in output, output
        assert "Waiting for nodes" not in output

        shutil.copytree(tmp_path / "cache", pods.folder("cache"), True, dirs_exist_ok=True)
        worker, folder = pods.start_ray("worker"), pods.folder("studies") / "first"
        for role, process in {"head": head, "worker": worker, "mlflow": mlflow}.items():
            pods.await_probes(role, process)
        submitter = pods.start_submitter()
        wait_until(lambda: epochs_recorded(folder) or submitter.poll() is not None, 400)
        assert epochs_recorded(folder) and pods.submitter_is_live(), pods.log("submitter")

        # A preemption and a lost head both end with a new Ray cluster, and the same entry point.
        for process in (head, worker, submitter):
            kill_tree(process)
        assert not pods.submitter_is_live() and not (folder / "summary.json").exists()
        pods.await_probes("head", pods.start_ray("head"))
        assert not pods.submitter_is_live()  # The new head is healthy, but has no such job.
        pods.await_probes("worker", pods.start_ray("worker"))
        status, output = pods.submit()
        assert status == "SUCCEEDED" and "resumed" in output, output
        assert "MLflow UI: http://mlflow:5000" in output
        assert [row["state"] for row in rows(folder)] == ["complete"] * 2
        assert epochs_recorded(folder) == 2 * SPACE["train.epochs"]

        assert status_without_credentials(f"{DASHBOARD}/api/jobs/") == 401
        runs = f"http://{NODE}:5000/api/2.0/mlflow/experiments/search?max_results=1"
        assert status_without_credentials(runs, "mlflow:5000") == 401
        logs = "".join(
            map(pods.log, ("postgres", "mlflow", "head", "worker", "submitter", "probe"))
        )
        secrets = [*pods.passwords.values(), pods.token["RAY_AUTH_TOKEN"]]
        assert not any(secret in logs for secret in secrets)

        # As `kubectl port-forward` reaches it.
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", pods.passwords["mlflow"])
        with clusters.inside(cluster.node_namespace):
            assert_mirrored(folder, "http://localhost:5000")

        if storage == "s3":
            stored = cluster.s3.get_file_info(fs.FileSelector("studies", recursive=True))
            assert {"pt", "html", "safetensors"} <= {file.extension for file in stored}
            assert not any(pods.folder("artifacts").iterdir())
            (check,) = of_kind(render(K8S / "overlays/check"), "RayJob")
            status, output = pods.submit(check["spec"]["entrypoint"])
            assert status == "SUCCEEDED", output
            assert NODE in (pods.folder("studies") / "first-check.json").read_text()
        else:
            assert list(pods.folder("artifacts").rglob("report.html"))
