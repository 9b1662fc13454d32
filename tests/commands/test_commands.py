import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import study
from tests.helpers import (
    ROOT,
    command,
    environment,
    read_csv,
    read_json,
    write_images,
    write_space,
)
from tests.processes import Launch
from tests.results.test_report import made_up_study


def imports_of(*arguments, cwd):
    line = [sys.executable, "-X", "importtime", "-m", *map(str, arguments)]
    done = subprocess.run(
        line, cwd=cwd, env=environment(), capture_output=True, text=True, check=True
    )
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.integration
@pytest.mark.parametrize("name", ["run", "train", "evaluate"])
def test_help_needs_neither_torch_nor_ray(tmp_path, name):
    text, modules = imports_of(f"study.{name}", "--help", cwd=tmp_path)
    assert "--data" in text and "pydantic" in modules
    assert not modules & {"torch", "ray"}


@pytest.mark.integration
def test_a_report_needs_no_torch(tmp_path):
    made_up_study(tmp_path, 3)
    text, modules = imports_of("study.report", tmp_path, cwd=tmp_path)
    assert "report.html" in text and "optuna" in modules and not modules & {"torch", "ray"}


def test_a_dry_run_prints_only_json(tmp_path):
    arguments = ("--space", ROOT / "search_spaces/trh_gamma.yaml", "--set", "train.epochs=2")
    text, modules = imports_of("study.run", *arguments, "--data", ".", "--dry-run", cwd=tmp_path)
    resolved = json.loads(text)
    assert (resolved["train"]["epochs"], resolved["data"]["source"]) == (2, str(tmp_path))
    assert resolved["train"]["gamma"] == {"low": 1e-7, "high": 1e-4, "log": True}
    assert not modules & {"torch", "ray"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run", "--space", "trh_gama"), "Did you mean trh_gamma"),
        (("run", "--space", "trh_gamma", "--data", "nowhere"), "nowhere is not a folder"),
        (("train", "--space", "trh_gamma", "--output", "out"), "--set train.gamma="),
        (("evaluate", "nowhere"), "not a model folder"),
        (("evaluate", ".", "--limit", "0"), "--limit"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, arguments, words):
    done = command(*arguments, cwd=tmp_path, status=2)
    assert words in done.stderr and not done.stdout


@pytest.mark.integration
def test_weights_that_cannot_be_had_stop_the_study(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    done = command("run", "--space", "trh_gamma", cwd=tmp_path, env=offline, status=2)
    assert "cannot get the pretrained weights" in done.stderr and "model.weights" in done.stderr


@pytest.mark.integration
class TestTrainThenEvaluate:
    @pytest.fixture(scope="class")
    @classmethod
    def cwd(cls, tmp_path_factory):
        cwd = tmp_path_factory.mktemp("model")
        write_images(cwd / "images", {"=dark": 60, "mid": 60, "pâle": 60}, size=12)
        space = write_space(cwd, {"train.epochs": 10, "evaluate.epsilon": 0.02})
        arguments = ("--space", space, "--data", "images", "--output", "model")
        text, modules = imports_of("study.train", *arguments, cwd=cwd)
        assert not modules & {"ray", "optuna", "mlflow", "pyautoattack"}
        assert "images/s" in text
        return cwd

    def test_the_model_folder(self, cwd):
        model = study.load_model(cwd / "model")
        assert (model.classes, model.image_size) == (["=dark", "mid", "pâle"], 12)
        assert model(torch.rand(2, 3, 12, 12)).shape == (2, 3)
        assert len(read_json(cwd / "model/model.json")["history"]) == 10

    def test_evaluation_resumes_after_a_kill_and_tells_the_whole_story(self, cwd, tmp_path):
        arguments = (cwd / "model", "--epsilon", "0.02", "0.3", "--limit", 21, "--output", tmp_path)
        with Launch(*arguments, cwd=cwd, name="evaluate") as run:
            run.until(lambda: list(tmp_path.glob("progress-*.npz")))
            run.process.kill()
            run.ends(-9)
        command("evaluate", *arguments, cwd=tmp_path)
        result, table = read_json(tmp_path / "evaluation.json"), read_csv(tmp_path / "images.csv")
        assert (result["images"], result["epsilon"], result["norm"]) == (21, 0.02, "linf")
        assert result["clean"] >= result["robust"] > 0.5
        assert [point["robust"] for point in result["curve"]] == [result["robust"], 0]
        assert [entry["images"] for entry in result["by_class"].values()] == [7, 7, 7]
        assert result["robust_interval"][0] < result["robust"] <= result["robust_interval"][1]
        assert np.mean([row["robust"] == "True" for row in table]) == result["robust"]
        assert table[0]["label"] == "'=dark"
