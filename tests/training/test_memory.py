"""Running out of memory, in training, validation and attacks, changes no result."""

import os
import time

import numpy as np
import pytest
import torch

from study.check import problems
from study.evaluation.attacker import Attack, Attacker, Batch
from study.logs import notes_to
from study.models.memory import BatchLimit
from study.robust.threat import Ball
from study.training.distributed import WorkerGroup
from study.training.step import Updater
from tests.helpers import CPU

RECIPE = {"train.optimizer": "sgd", "train.learning_rate": 0.1, "train.learning_rate_warmup": 0}
RECIPE |= {"train.loss": "trades", "train.awp": 0.01, "train.s2o": 0.2, "train.epsilon_warmup": 0}


def with_memory_for(model, images, when="forward", layer="net.norm"):
    """The hook is copied with the model, into every view."""

    def allocate(tensor):
        if len(tensor) > images:
            torch.empty(2**50, dtype=torch.uint8)

    def hook(layer, inputs, output):
        if when == "forward":
            allocate(output)
        elif output.requires_grad:
            output.register_hook(allocate)

    model.get_submodule(layer).register_forward_hook(hook)
    return model


def two_steps(memory, when="forward", group=None):
    group = group or WorkerGroup(CPU)
    settings = problems.new_trainer(WorkerGroup(CPU), RECIPE).settings
    model = with_memory_for(problems.new_model(problems.VIT), memory, when)
    updater, rows = Updater(model, settings, group, 10, torch.float32), group.rows(16)
    images = torch.tensor(problems.pixels(16, 0)) / 255
    labels = torch.arange(16) % 4
    terms = [updater.step(step, images[rows], labels[rows], 16) for step in range(2)]
    return model.state_dict(), group.sum(torch.stack(terms))


@pytest.mark.parametrize("when", ["forward", "backward"])
def test_training_goes_on_in_micro_batches(when):
    notes = []
    with notes_to(notes.append):
        torch.testing.assert_close(two_steps(5, when), two_steps(99), rtol=1e-3, atol=1e-4)
    assert "attack: its batches now hold 4" in notes[1] and "training: its" in notes[-1]


def as_worker(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    group = WorkerGroup(CPU, rank, 2)
    torch.save(two_steps(5 if rank else 99, "backward", group), folder / f"{rank}.pt")
    if not rank:
        with pytest.raises(RuntimeError, match="first collective did not finish"):
            group.meet(0.2)
        (folder / "given up").touch()
    while not (folder / "given up").exists():
        time.sleep(0.05)
    os._exit(0)


@pytest.mark.integration
def test_a_group_follows_its_smallest_memory_and_waits_for_no_absent_peer(tmp_path):
    torch.multiprocessing.spawn(as_worker, (tmp_path,), nprocs=2)
    for rank in range(2):
        together = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(together, two_steps(99), rtol=1e-3, atol=1e-4)


def test_batch_norm_is_never_split_unasked():
    model = with_memory_for(problems.new_model(problems.CONVNET), 2, layer="net.fc").train()
    updater = Updater(model, problems.new_trainer(WorkerGroup(CPU)).settings, WorkerGroup(CPU), 1)
    with pytest.raises(RuntimeError, match="allocate memory"):
        updater.step(0, torch.rand(4, 3, 32, 32), torch.arange(4), 4)


def test_validation_halves_its_batch_and_keeps_to_the_settings():
    def scores(memory, changes=None):
        trainer, notes = problems.new_trainer(WorkerGroup(CPU), changes), []
        model = with_memory_for(trainer.model, memory, "backward")
        trainer.updater = Updater(model, trainer.settings, trainer.group, 1, torch.float32)
        with notes_to(notes.append):
            return trainer._validate(problems.patterns(48, 0), Ball("linf", 0.01)), bool(notes)

    plain, _ = scores(99)
    assert plain["val_clean"] > 0
    assert scores(2) == (plain, True)
    assert scores(4, {"train.micro_batch": 4}) == (plain, False)
    assert scores(4, {"evaluate.batch_size": 4}) == (plain, False)


@pytest.mark.parametrize("name", ["apgd-ce", "square", "fast"])
def test_an_attack_finds_the_same_points(name):
    def attacked(memory):
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 4))
        model[1].weight.data = torch.randn(4, 768, generator=torch.Generator().manual_seed(0))
        model[1].bias.data = -0.5 * model[1].weight.data.sum(1)
        pixels, rows = problems.pixels(8, 0), np.arange(8)
        attacker = Attacker(with_memory_for(model, memory, layer="1"), pixels[:2], CPU)
        labels = model[1].forward(torch.tensor(pixels).flatten(1) / 255).argmax(1).numpy()
        return attacker(Batch(Attack(name, Ball("linf", 0.2), 0, 1, False), rows, pixels, labels))

    whole, parted = attacked(999), attacked(3)
    assert len(whole.examples) == 8
    torch.testing.assert_close(parted.examples, whole.examples)


def test_a_view_that_runs_out_is_not_taken_for_one_that_cannot_round(monkeypatch):
    monkeypatch.setattr("study.evaluation.views.fast_dtype", lambda _: torch.bfloat16)
    model = with_memory_for(problems.new_model(problems.VIT), 4, "backward")
    assert Attacker(model, problems.pixels(16, 0), CPU).view is not None


def test_other_errors_and_one_image_too_many_are_raised():
    for error in (RuntimeError("shapes differ"), torch.OutOfMemoryError("CUDA out of memory")):
        tried = []

        def work(rows, error=error, tried=tried):
            tried.append(rows)
            raise error

        with pytest.raises(type(error)):
            BatchLimit(None).attempt(work, 3)
        assert tried == ([3, 2, 1] if "memory" in str(error) else [3])
