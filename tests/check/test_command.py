import multiprocessing
import time

import pytest

from study.check import correctness, machine
from study.check.__main__ import _output_file
from study.check.findings import run_check
from study.errors import InputError
from study.models.fast import lean_vit
from study.models.gpus import usable_gpus
from tests.helpers import CPU, command, read_json


@pytest.mark.integration
def test_it_passes_here_without_ray_optuna_or_mlflow(tmp_path):
    for name in ("ray", "optuna", "mlflow"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    done = command("check", cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    report = read_json(tmp_path / "study-check.json")
    found = {each["check"]: each for each in report["findings"] if each["where"] == "cpu"}
    assert report["passed"] and found.keys() == {"device", *machine.CHECKS}
    assert all(each["detail"] in done.stdout for each in report["findings"])
    assert any(each["where"].startswith("cuda") for each in report["findings"])
    assert not list(tmp_path.glob("study-check-*"))
    assert _output_file(str(tmp_path / "study-check.json"))


@pytest.mark.parametrize("content", ["notes", "{}", "[1]", '{"kind": "mine"}'])
def test_it_replaces_no_other_file(tmp_path, content):
    (tmp_path / "mine.json").write_text(content)
    with pytest.raises(InputError, match="did not write"):
        _output_file(str(tmp_path / "mine.json"))


def test_a_wrong_fast_path_or_a_weak_attack_fails_its_check(monkeypatch):
    def statuses():
        checks = correctness.lean_pass, correctness.exact_answer
        return [run_check("cpu", "", lambda c=check: c(CPU)).status for check in checks]

    assert statuses() == ["passed"] * 2
    monkeypatch.setattr(lean_vit, "_attend", lambda attention, tokens: tokens)
    monkeypatch.setattr("study.robust.threat.Ball.project", lambda self, points, images: images)
    assert statuses() == ["failed"] * 2


@pytest.mark.integration
def test_devices_side_by_side_train_together_and_a_lost_one_is_reported():
    """Two CPU processes stand in for two GPUs."""
    devices = [CPU, CPU]
    found = list(machine.check_side_by_side(devices, {}, 300))
    assert [each.status for each in found if each.check == "collective"] == ["passed"] * 2

    reader, writer = multiprocessing.Pipe()
    dead, closed = multiprocessing.Pipe()
    closed.close()
    pending = {reader: ("slow", ["training", "attacks"]), dead: ("dead", ["resuming"])}
    found = machine._collect(pending, time.monotonic() + 0.1)
    assert [(each.where, each.check, each.status) for each in found] == [
        ("dead", "resuming", "failed"),
        ("slow", "training", "failed"),
    ]
    writer.close()


@pytest.mark.gpu
def test_every_check_passes_on_the_gpus():
    found = list(machine.check_side_by_side(list(usable_gpus()), machine.GPU_CHECKS, 600))
    assert not [each for each in found if each.status == "failed"]
    assert {each.status for each in found if each.check == "CUDA graphs"} == {"passed"}
