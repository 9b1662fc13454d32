"""Starts, watches and ends the processes of a test."""

import socket
import subprocess
import time
from contextlib import suppress

import psutil
from mlflow import MlflowClient

from tests.helpers import command_line, environment, read_csv, read_json

STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {condition}"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(host, port):
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_tree(process):
    for member in [process, *descendants(process)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def train_workers(*roots):
    return ray_actors("RayTrainWorker", *roots)


def ray_actors(kind, *roots):
    workers = []
    for process in (child for root in roots for child in descendants(root)):
        with suppress(psutil.NoSuchProcess):
            if "".join(process.cmdline()).startswith(f"ray::{kind}"):
                workers.append(process)
    return workers


class Launch:
    """`study.run` in the background."""

    def __init__(self, *arguments, cwd, env=None, name="run"):
        self.log = cwd / f"launch-{time.time_ns()}.log"
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                command_line(name, *arguments),
                cwd=cwd,
                env=environment(env),
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.family = set()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        kill_tree(self.process)

    @property
    def output(self):
        return self.log.read_text()

    def until(self, condition):
        def met():
            self.family.update(descendants(self.process))
            assert self.process.poll() is None or condition(), self.output
            return condition()

        return wait_until(met, 400)

    def ends(self, status):
        """It exits with this status and no traceback, and no process of its own outlives it."""
        self.until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, f"{self.process.returncode}\n{self.output}"
        assert "Traceback" not in self.output, self.output
        wait_until(lambda: not any(map(is_alive, self.family)), 30)


def journal(folder):
    path = folder / "trials.journal"
    return path.read_bytes() if path.exists() else b""


def epochs_recorded(folder):
    return journal(folder).count(b'{"epoch ')


def rows(folder):
    return read_csv(folder / "trials.csv") if (folder / "trials.csv").exists() else []


def assert_mirrored(folder, uri):
    """MLflow has one run for each trial, in its true state, with each step once."""
    client, manifest = MlflowClient(uri), read_json(folder / "study.json")
    experiment = client.get_experiment_by_name(manifest["space"]["name"]).experiment_id
    runs = client.search_runs([experiment], f"tags.study_id = '{manifest['id']}'")
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = sorted((r for r in runs if r is not parent), key=lambda r: int(r.data.tags["trial"]))
    for run, row in zip(children, rows(folder), strict=True):
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert (run.data.tags["trial"], run.data.tags["state"]) == (row["trial"], row["state"])
        assert run.info.status == STATUSES[row["state"]]
        assert run.data.params["gamma"] == row["gamma"]
        for name in ("robust_loss", "weight_term", "trh_term", "val_robust", "images_per_second"):
            steps = [point.step for point in client.get_metric_history(run.info.run_id, name)]
            assert sorted(steps) == list(range(1, int(row["epochs"]) + 1))
    result = read_json(folder / "summary.json")["best"]["evaluation"]
    assert (parent.info.status, parent.data.metrics["test_robust"]) == (
        "FINISHED",
        result["robust"],
    )
    artifacts = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert artifacts >= {"report.html", "settings.json", "summary.json", "trials.csv"}
    assert parent.data.tags["data_sha256.test"] == result["data_sha256"]
    models = client.search_logged_models([experiment], f"tags.study_run = '{parent.info.run_id}'")
    (winner,) = (m for m in models if m.tags["weights_sha256"] == result["weights_sha256"])
    assert winner.status == "READY"
    return winner
