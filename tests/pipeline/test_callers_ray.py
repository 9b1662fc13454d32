"""Studies from a script that has a Ray of its own: stored ones, and one with its own loss."""

import json
import shutil
import subprocess
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

from study.store.folder import read_study
from tests.faults import assert_undisturbed
from tests.helpers import FORMAT_1, ROOT, environment, read_json, write_space
from tests.processes import rows
from tests.stored.write_format_1 import write_scans

pytestmark = pytest.mark.integration

SCRIPT = """
import os, ray, study
from study.robust.losses import RobustLoss, register_loss

@register_loss("broken")
class Broken(RobustLoss):
    def terms(self, *arguments):
        raise KeyError("see https://me:hunter2@example.com")

ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
study.run_study(output="finished", settings={"search.trials": 3, "evaluate.ordinary": False})
try:
    study.run_study(output="stopped", data="scans")
except RuntimeError as error:  # Format 1 read these 12-bit scans as nearly black.
    assert "collapsed" in str(error)
study.run_study("space.yaml", output="own")
assert ray.get(ray.remote(lambda: 7).remote()) == 7
"""


@pytest.fixture(scope="module")
def cwd(tmp_path_factory):
    cwd = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("callers") / "work")
    write_scans(cwd / "scans")
    next(cwd.glob("finished/checkpoints/*/trial-0.pt")).unlink()  # The winner's.
    own = {"imports": [str(ROOT / "docs/examples/own_loss.py")], "search.finalists": 1}
    write_space(cwd, own | {"train.loss": {"choices": ["broken", "half_clean"]}})
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=cwd,
        env=environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return cwd


def test_a_stored_study_is_extended_and_keeps_its_winner_without_the_checkpoint(cwd):
    before, after = rows(FORMAT_1 / "finished"), rows(cwd / "finished")
    assert len(after) == 3
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=False))
    best = read_json(cwd / "finished/summary.json")["best"]
    assert best["trial"] in (0, 2)
    old_weights = read_json(FORMAT_1 / "finished/summary.json")["best"]["evaluation"]
    assert (best["trial"] == 0) == (
        best["evaluation"]["weights_sha256"] == old_weights["weights_sha256"]
    )


def test_a_stored_trial_goes_on_from_its_checkpoint(cwd):
    before, after = (read_study(root / "stopped").journal.trials[1] for root in (FORMAT_1, cwd))
    assert (before.state, after.state, len(after.history)) == ("running", "complete", 4)
    assert after.history[: len(before.history)] == before.history


def test_a_registered_loss_trains_on_the_workers_as_it_does_here(cwd):
    states = {row["loss"]: row["state"] for row in rows(cwd / "own")}
    assert states == {"broken": "failed", "half_clean": "complete"}
    exec((ROOT / "docs/examples/own_loss.py").read_text(), {"__name__": "own_loss"})
    assert_undisturbed(cwd / "own", read_study(cwd / "own").space)


def test_loading_its_model_imports_no_such_code(cwd, tmp_path):
    folder = shutil.copytree(cwd / "own/best", tmp_path / "best")
    (tmp_path / "trap.py").write_text("raise SystemExit(9)")
    card = read_json(folder / "model.json")
    card["settings"]["imports"] = [str(tmp_path / "trap.py")]
    (folder / "model.json").write_text(json.dumps(card))
    line = [sys.executable, "-m", "study.evaluate", folder, "--preset=apgd", "--limit=10"]
    subprocess.run(line, env=environment(), check=True)


def test_the_log_has_the_workers_traceback_and_no_secret(cwd):
    log = (cwd / "own/study.log").read_text("utf-8")
    assert "in terms" in log and "KeyError" in log and "Winner" in log
    assert "hunter2" not in log


def test_tensorboard_has_each_epochs_metrics_and_the_settings(cwd):
    (trial,) = (t for t in read_study(cwd / "own").journal.trials if t.history)
    (path,) = cwd.glob(f"own/tensorboard/trial-{trial.number}/events.out.tfevents.*")
    content, events = path.read_bytes(), []
    while content:  # A length and its checksum, then an event and its checksum.
        end = 12 + int.from_bytes(content[:8], "little")
        events.append(Event.FromString(content[12:end]))
        content = content[end + 4 :]
    curve = {
        e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "val_robust"
    }
    assert curve == pytest.approx({epoch.epoch: epoch.val_robust for epoch in trial.history})
    assert b"half_clean" in path.read_bytes()
