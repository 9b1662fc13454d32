"""`study.train`: what it keeps when it is stopped or run again."""

import shutil
from contextlib import suppress

import pytest
import torch

import study
from study.errors import InputError
from study.models.folder import read_card
from study.pipeline import single_training
from study.pipeline.single_training import train_one
from study.robust.scores import class_mean
from tests.helpers import FORMAT_1, command, small_space, small_trainer, write_space
from tests.processes import Launch

QUICK = {"data.train_limit": 320, "train.swa": 0.9, "search.checkpoint_seconds": 1e-9}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.fixture
def stop_after_an_epoch(monkeypatch):
    def interrupt(trainer):
        raise KeyboardInterrupt

    def train(changes, output):
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(single_training, "_show_epoch", interrupt)
            train_one(small_space(QUICK | changes), output)

    return train


def test_it_resumes_to_the_same_weights_and_then_does_nothing(
    tmp_path, stop_after_an_epoch, capsys
):
    train_one(small_space(QUICK), tmp_path / "whole")
    for _ in range(3):
        stop_after_an_epoch({}, tmp_path / "stopped")
    train_one(small_space(QUICK), tmp_path / "stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")
    assert not list(tmp_path.glob("*/*.pt")) and "Resumed" in capsys.readouterr().out
    train_one(small_space(QUICK), tmp_path / "stopped")
    assert "Epoch" not in capsys.readouterr().out


def test_the_saved_score_is_of_the_saved_weights(tmp_path, stop_after_an_epoch):
    stop_after_an_epoch({}, tmp_path)
    trainer, card = small_trainer(QUICK), read_card(tmp_path)
    while not trainer.history:
        trainer.advance()
    model, val = study.load_model(tmp_path), trainer.data.val
    assert not torch.equal(model.head.weight, trainer.model.head.weight)
    answers = model(torch.tensor(val.pixels) / 255).argmax(1).numpy()
    assert class_mean(answers == val.labels, val.labels) == card["validation"]["val_clean"]
    assert card["unfinished"]


@pytest.mark.parametrize("source", ["model", "finished/best"])
def test_a_finished_model_is_replaced_only_by_a_finished_one(tmp_path, stop_after_an_epoch, source):
    folder = shutil.copytree(FORMAT_1 / source, tmp_path / "model")
    stop_after_an_epoch({}, folder)
    stop_after_an_epoch({"train.sigma": 0.01}, folder)
    assert weights(folder) == weights(FORMAT_1 / source)
    train_one(small_space(QUICK), folder)
    assert weights(folder) != weights(FORMAT_1 / source)
    assert len(list(folder.glob("checkpoint-*.pt"))) == 1  # The other setting's.


def test_starting_weights_and_label_files_are_never_replaced(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "model", tmp_path / "model")
    with pytest.raises(InputError, match="starting weights"):
        train_one(small_space({"model.weights": str(folder / "model.safetensors")}), folder)
    with pytest.raises(InputError, match="a study's own model"):
        train_one(
            small_space(), shutil.copytree(FORMAT_1 / "finished", tmp_path / "study") / "best"
        )
    (folder / "images.csv").write_text("path,label\n")
    train_one(small_space(QUICK), folder)
    assert (folder / "images.csv").read_text() == "path,label\n"


@pytest.mark.integration
def test_the_command_resumes_after_a_kill(tmp_path):
    changes = QUICK | {"train.epochs": 30}
    arguments = ("--space", write_space(tmp_path, changes), "--output", "killed")
    one_thread = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with Launch(*arguments, cwd=tmp_path, name="train", env=one_thread) as run:
        run.until(lambda: list(tmp_path.glob("killed/*.pt")))
        run.process.kill()
        run.ends(-9)
    assert "Resumed" in command("train", *arguments, cwd=tmp_path, env=one_thread).stdout
    command("train", *arguments[:-1], "whole", cwd=tmp_path, env=one_thread)
    assert weights(tmp_path / "killed") == weights(tmp_path / "whole")
