"""Progress that commit b91f096 stored is picked up, and no attack that it finished runs again."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from study.data.dataset import Dataset
from study.evaluation.schedule import Evaluation
from study.evaluation.summary import summarise
from study.evaluation.workers import local_workers
from study.models.folder import load_model
from study.settings.sections.data import DataSettings
from study.settings.sections.evaluate import EvaluateSettings
from tests.helpers import ROOT, read_json

STORED, CURVES = ROOT / "tests/stored/format_1", Path(__file__).parent / "stored"


def resume(model_folder, progress_folder, copy, limit, **settings):
    """The summary, and the stages that had work to do."""
    for path in progress_folder.glob("progress-*.npz"):
        shutil.copy(path, copy)
    model, stages = load_model(model_folder), set()
    split = Dataset(DataSettings(source="digits")).splits(8, limit, 0).test
    evaluation = Evaluation(model, split, EvaluateSettings(epsilon=0.05, **settings), 0, copy)
    evaluation.run(partial(local_workers, count=1), lambda _, stage: stages.add(stage))
    return summarise(evaluation, model.classes), stages - {"float32 reruns", "fast, for longer"}


@pytest.mark.parametrize(("model", "folder"), [("best", "evaluation"), ("ordinary", "ordinary")])
def test_apgd_has_nothing_left_to_do(model, folder, tmp_path):
    study = STORED / "finished"
    result, stages = resume(study / model, study / folder, tmp_path, 20, preset="apgd")
    assert not stages
    assert result["after_attack"] == read_json(study / folder / "evaluation.json")["after_attack"]


@pytest.mark.parametrize(
    ("folder", "curve"), [(STORED / "model", []), (CURVES / "finished", [0.02, 0.1])]
)
def test_standard_adds_only_fast(folder, curve, tmp_path):
    result, stages = resume(STORED / "model", folder, tmp_path, 10, curve=curve)
    before = read_json(folder / "evaluation.json")
    assert stages == {"fast"}
    assert (result["autoattack"], result["curve"]) == (before["robust"], before["curve"])
    assert resume(STORED / "model", tmp_path / "none", tmp_path, 10, curve=curve) == (result, set())


@pytest.mark.integration
def test_a_half_done_curve_goes_on_where_it_stopped(tmp_path):
    result, stages = resume(STORED / "model", CURVES / "half_done", tmp_path, 10, curve=[0.02, 0.1])
    assert stages == {"fab-t", "square", "fast"}
    assert result["curve"] == read_json(CURVES / "finished/evaluation.json")["curve"]
