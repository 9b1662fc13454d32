"""`study.train --from`, and the pages that a model folder gets."""

import json
import shutil

import pytest
import torch

import study
from study import evaluate, train
from study.errors import InputError
from study.models.folder import read_card
from study.pipeline.saved_settings import space_from
from study.results.model_card import write_model_card
from study.results.robustbench import submission
from study.settings.stored import as_they_ran, training_settings
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from tests.helpers import CPU, FORMAT_1, read_json, write_images


def edited(source, folder, change):
    shutil.copytree(source, folder)
    card = read_json(folder / "model.json")
    change(card)
    (folder / "model.json").write_text(json.dumps(card))
    return folder


def test_the_same_settings_give_the_same_weights(trained, tmp_path):
    train.main(["--from", str(trained / "plain"), "--output", str(tmp_path)])
    first, second = (read_card(folder) for folder in (trained / "plain", tmp_path))
    assert first["weights_file_sha256"] == second["weights_file_sha256"]
    assert (first["settings"]["train"]["epsilon"], len(first["history"])) == (0, 3)


@pytest.mark.parametrize(("source", "model"), [("finished", "finished/best"), ("model", "model")])
def test_format_1_keeps_its_settings_and_its_images(source, model):
    space, card = space_from(FORMAT_1 / source), read_json(FORMAT_1 / model / "model.json")
    assert training_settings(space.single().flat()) == training_settings(
        as_they_ran(card["settings"])
    )
    assert Inputs.gather(space).data(space.base).facts()["sha256"] == card["data"]["sha256"]


def test_a_winner_keeps_its_threat_and_leaves_its_search_behind(tmp_path):
    def as_a_winner(card):
        card["settings"]["model"] |= {"image_size": 16, "input_size": 8}
        card["settings"]["search"] |= {"start": [{"gamma": 1e-4}], "workers_per_trial": 4}
        card["settings"] |= {"plan": True}

    folder = edited(FORMAT_1 / "model", tmp_path / "model", as_a_winner)
    space = space_from(folder, ["train.batch_size=2", "evaluate.epsilon=0.1"])
    model = Inputs.gather(space).new_model(space.base)
    assert (model.image_size, model.architecture.resized_to) == (8, 16)
    assert space.base.train_epsilon == 0.1


def test_a_models_code_runs_only_when_it_is_named(tmp_path):
    (code := tmp_path / "loss.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    folder = edited(
        FORMAT_1 / "model", tmp_path / "model", lambda c: c["settings"].update(imports=[str(code)])
    )
    with pytest.raises(InputError, match=r"--set 'imports=\[.*loss\.py"):
        study.train_model(folder, output=tmp_path / "new")
    assert not (tmp_path / "ran").exists()
    assert space_from(folder, ["imports=[]"]).base.imports == []
    assert space_from(folder, [f"imports=[{code}]"]).base.imports == [str(code)]


@pytest.mark.parametrize("how", [{"fine_tune": True}, {"overrides": ["model.weights={}"]}])
def test_fine_tuning_keeps_the_network_and_tests_on_nothing_seen(trained, tmp_path, how):
    parent = trained / "robust"
    data = shutil.copytree(trained / "images", tmp_path / "more")
    write_images(data, {"added": 160}, size=20)
    overrides = [text.format(parent) for text in how.get("overrides", [])] + ["data.split_seed=7"]
    space = space_from(parent, overrides, str(data), how.get("fine_tune", False))
    inputs, images = Inputs.gather(space), torch.rand(2, 3, 8, 8)
    child = inputs.new_model(space.base)
    torch.testing.assert_close(child(images)[:, [0, 2, 3]], study.load_model(parent)(images))
    old = {name for name in inputs.data(space.base).test.names if not name.startswith("added")}
    assert old and old <= set(read_card(parent)["carved_test_split"])


def test_fine_tuning_format_1_keeps_its_head():
    space, images = space_from(FORMAT_1 / "finished", fine_tune=True), torch.rand(2, 3, 8, 8)
    child = Inputs.gather(space).new_model(space.base)
    torch.testing.assert_close(child(images), study.load_model(FORMAT_1 / "finished/best")(images))


def test_with_the_validation_images_the_last_epoch_is_kept(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("study.training.trainer.best_epoch", lambda history, _: history[0])
    space = space_from(trained / "plain", ["data.train_on_validation=true"])
    settings = {"data.train_on_validation": True}
    card = read_card(study.train_model(trained / "plain", settings=settings, output=tmp_path))
    before = read_card(trained / "plain")["data"]
    assert card["data"]["images"]["train"] == before["images"]["train"] + before["images"]["val"]
    assert card["data"]["sha256"]["test"] == before["sha256"]["test"] and "validation" not in card
    trainer = Inputs.gather(space).new_trainer(space.base, WorkerGroup(CPU))
    while not trainer.finished:
        trainer.advance()
    assert torch.equal(study.load_model(tmp_path).head.weight, trainer.model.head.weight)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--output new", "either --space, or --from"),
        ("--from model --space trh_gamma --output new", "either --space, or --from"),
        ("--space cifar10_cpu --fine-tune --output new", "goes with --from"),
        ("--from stopped --output new", "no winner yet"),
        ("--from nowhere --output new", "does not exist"),
        ("--from model --output model", "would replace model"),
        ("--from finished --output finished/best", "a study's own model"),
        ("--from model --output finished", "a study's folder"),
        ("--from model --set train.sigma.low=0 --set train.sigma.high=1 --output new", "a range"),
    ],
)
def test_bad_requests_are_refused(tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    with pytest.raises(InputError, match=words):
        train.main(line.split())


def test_the_card_and_the_report_follow_the_evaluation(trained, tmp_path):
    folder = shutil.copytree(trained / "robust", tmp_path / "model")
    assert "no test score yet" in (folder / "README.md").read_text()
    evaluate.main([str(folder), "--preset", "fast", "--limit", "9", "--workers", "1"])
    text, result = (folder / "README.md").read_text(), read_json(folder / "evaluation.json")
    assert f"| {result['robust']:.1%}" in text and "ε = 0.11" in text and "8 epochs" in text
    assert "pâle\\|" in text and "RobustBench" not in text and str(trained) not in text
    assert f"{result['robust']:.1%} (95% Wilson" in (folder / "report.html").read_text()


def test_a_card_that_was_edited_is_kept(trained, tmp_path, capsys):
    folder = shutil.copytree(trained / "plain", tmp_path / "model")
    (folder / "README.md").write_text(mine := "By me.\n" + (folder / "README.md").read_text())
    write_model_card(folder)
    assert (folder / "README.md").read_text() == mine and "by hand" in capsys.readouterr().out


def test_robustbench_gets_autoattacks_figure_and_is_told_what_is_missing():
    card = read_card(FORMAT_1 / "model")
    card["classes"][1], card["settings"]["data"]["source"] = "automobile", "cifar10"
    card["architecture"]["image_size"] = 32
    result = {"norm": "linf", "epsilon": 8 / 255, "images": 10_000}
    result |= {"clean": 0.8, "autoattack": 0.5012, "robust": 0.4999}
    facts, gaps = submission(card, result)
    assert not gaps
    assert [facts[key] for key in ("Dataset", "eps", "Robust accuracy", "Additional data")] == [
        *("CIFAR-10", "8/255", "50.12%", "false")
    ]
    card["settings"]["model"]["pretrained"] = True
    facts, gaps = submission(card, result | {"autoattack": None, "images": 200, "epsilon": 0.01})
    assert facts["Robust accuracy"] == "not measured" and len(gaps) == 3
    assert facts["Additional data"].startswith("true")
