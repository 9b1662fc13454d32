"""Studies on real clusters of several nodes."""

import json
import subprocess
import sys

import pytest
from pyarrow import fs

from tests import helpers
from tests import namespaces as clusters
from tests.faults import inject
from tests.helpers import command, read_json, write_space
from tests.namespaces import ENVIRONMENT, NODE, ON_RAY, QUIET, Cluster
from tests.processes import (
    Launch,
    assert_mirrored,
    epochs_recorded,
    journal,
    kill_tree,
    rows,
    train_workers,
)

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(
        not clusters.is_possible(), reason="needs root, iproute2, seaweedfs and PostgreSQL"
    ),
]
SEARCHED = {"train.gamma": {"low": 1e-6, "high": 1e-3, "log": True}, "search.finalists": 1}
FIRST_EPOCHS = [b'"trial_id":%d,"user_attr":{"epoch 1"' % trial for trial in range(2)]


class TestTwoNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Cluster() as cluster:
            cluster.start_all()
            yield cluster

    def test_a_trial_spans_both_and_survives_losing_one(self, cluster, tmp_path):
        changes = {"search.workers_per_trial": 2, "search.trials": 2, "train.epochs": 12}
        changes |= {"train.loss": "trades", "search.storage": "s3://studies/span"}
        space, folder = write_space(tmp_path, SEARCHED | changes), cluster.private / "span"
        with Launch("--space", space, "--output", folder, cwd=tmp_path, env=ENVIRONMENT) as run:
            run.until(lambda: epochs_recorded(folder) >= 2)
            assert len(train_workers(cluster.head)) == len(train_workers(cluster.node)) == 1
            kill_tree(cluster.node)
            assert not rows(folder)
            run.until(lambda: "waiting for nodes" in run.output)
            cluster.start_node()
            run.ends(0)
        assert (rows(folder)[0]["state"], rows(folder)[0]["epochs"]) == ("complete", "12")
        assert epochs_recorded(folder) == sum(int(row["epochs"]) for row in rows(folder))
        assert_mirrored(folder, ENVIRONMENT["MLFLOW_TRACKING_URI"])
        stored = cluster.s3.get_file_info(fs.FileSelector("studies/span", recursive=True))
        assert any(file.extension == "pt" for file in stored)
        assert not (folder / "checkpoints").exists()

        options = ("--preset", "apgd", "--limit", 20, "--output", tmp_path)
        done = command("evaluate", folder / "best", *options, cwd=tmp_path, env=ENVIRONMENT)
        assert "2 × 1 worker" in done.stdout
        result = read_json(folder / "summary.json")["best"]["evaluation"]
        assert read_json(tmp_path / "evaluation.json")["robust"] == pytest.approx(
            result["robust"], abs=0.051
        )

    def test_a_node_that_is_drained_for_preemption(self, cluster, tmp_path):
        changes = {"search.trials": 2, "train.epochs": 100, "search.storage": "s3://studies/drain"}
        space, folder = write_space(tmp_path, SEARCHED | changes), cluster.private / "drain"
        with Launch("--space", space, "--output", folder, cwd=tmp_path, env=ENVIRONMENT) as run:
            run.until(lambda: all(mark in journal(folder) for mark in FIRST_EPOCHS))
            cluster.preempt_node()
            assert len(rows(folder)) < 2
            cluster.start_node()
            run.ends(0)
        assert [(row["state"], row["epochs"]) for row in rows(folder)] == [("complete", "100")] * 2

    def test_storage_that_a_node_cannot_see_is_reported(self, cluster, tmp_path):
        space, folder = write_space(tmp_path, SEARCHED), cluster.private / "unshared"
        arguments = ("--space", space, "--output", folder, "--set", "train.epochs=1000")
        done = command("run", *arguments, cwd=tmp_path, env=ENVIRONMENT, status=2)
        assert NODE in done.stderr and "search.storage" in done.stderr
        assert not rows(folder)

    def test_no_trial_is_lost_to_random_kills(self, cluster):
        assert inject(cluster, kills=4, longest_pause=8) >= 2


def test_an_autoscaler_is_waited_for_but_not_for_ever(tmp_path):
    """Ray's own autoscaler, with its provider that starts nodes on this machine."""
    head_id = "f" * 51 + "00000"
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "head_node_type": "ray.head.default",
        "provider": {"type": "external", "module": provider, "use_node_id_as_ip": True}
        | {"disable_node_updaters": True, "disable_launch_config_check": True}
        | {"launch_multiple": True, "gcs_address": ENVIRONMENT["RAY_ADDRESS"]},
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {
                "resources": {"CPU": 1},
                "node_config": {},
                "min_workers": 0,
                "max_workers": 2,
            },
        },
        "auth": {},
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "initialization_commands": [],
        "cluster_synced_files": [],
        "file_mounts": {},
        "upscaling_speed": 1.0,
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
        "idle_timeout_minutes": 5,
    }
    (tmp_path / "cluster.yaml").write_text(json.dumps(config))
    search = {"search.concurrent_trials": 2, "search.trials": 1000, "search.node_wait_seconds": 300}
    space = write_space(tmp_path, SEARCHED | search)
    environment = QUIET | ON_RAY
    with Cluster() as cluster:
        cluster.start_head(
            "--num-cpus=0",
            f"--autoscaling-config={tmp_path / 'cluster.yaml'}",
            env={"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
            | {"RAY_CLOUD_INSTANCE_ID": head_id, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id},
        )
        too_much = ("--set", "search={gpus_per_worker: 1, node_wait_seconds: 8}")
        done = command("run", "--space", space, *too_much, cwd=tmp_path, env=environment, status=2)
        assert "needs 1 GPU" in done.stderr and "has 0 GPUs" in done.stderr
        with Launch("--space", space, cwd=tmp_path, env=environment) as run:
            run.until(lambda: "2 × 1 worker" in run.output and rows(tmp_path / "studies/small"))
            assert "Waiting for nodes" in run.output
            run.process.terminate()
            run.ends(143)
        cluster.assert_nothing_is_left()
        script = [sys.executable, "-m", "tests.cluster.dead_autoscaler", str(cluster.head.pid)]
        subprocess.run(script, env=helpers.environment(environment), check=True, timeout=600)


def test_a_full_disk_damages_nothing(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", disk], check=True)
    try:
        changes = {"search.trials": 4, "search.concurrent_trials": 1, "train.epochs": 8}
        space = write_space(tmp_path, SEARCHED | changes)
        arguments = ("--space", space, "--output", disk / "study")
        with Launch(*arguments, cwd=tmp_path) as run:
            before = run.until(lambda: rows(disk / "study"))
            while run.process.poll() is None:  # Each replaced file frees some room again.
                subprocess.run(f"cat /dev/zero >> {disk}/filler", shell=True, capture_output=True)
            run.ends(1)
        assert "No space left" in run.output
        (disk / "filler").unlink()
        command("run", *arguments, cwd=tmp_path)
        after = rows(disk / "study")
        assert len(after) == 4 and all(row in after for row in before)
        assert "failed" not in {row["state"] for row in after}
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
