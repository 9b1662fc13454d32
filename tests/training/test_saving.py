"""Checkpoints are written while training goes on."""

import threading

import pytest
import torch

from study.check import problems
from study.store.checkpoints import Checkpoints
from study.training.distributed import WorkerGroup
from tests.helpers import CPU

CHANGES = {"train.batch_size": 48, "train.attack_steps": 1, "train.epochs": 3}


def new_trainer():
    return problems.new_trainer(WorkerGroup(CPU), CHANGES)


def test_a_slow_write_holds_the_state_that_it_began_with(tmp_path):
    trainer, checkpoints = new_trainer(), Checkpoints(str(tmp_path))

    def write_once_the_next_epoch_is_trained(state):
        while trainer.step < min(trainer.steps, state["step"] + 4):
            threading.Event().wait(0.01)
        checkpoints.save(state["step"], state, trainer.settings)

    for epoch in (1, 2):  # The second reuses the first one's memory.
        trainer.advance()
        trainer.save(write_once_the_next_epoch_is_trained)
        stored = checkpoints.load(4 * epoch, trainer.settings)
        assert len(stored["history"]) == len(trainer.history) == epoch
        assert trainer.step == 4 * epoch + 4
    resumed = new_trainer()
    resumed.resume(stored)
    undisturbed = problems.finished(new_trainer())
    for each in map(problems.finished, (trainer, resumed)):
        assert [e.robust_loss for e in each.history] == [e.robust_loss for e in undisturbed.history]
        torch.testing.assert_close(
            each.model.state_dict(), undisturbed.model.state_dict(), rtol=0, atol=0
        )


def test_a_failed_write_is_raised_before_its_epoch_can_be_reported(tmp_path):
    (tmp_path / "file").touch()
    trainer, checkpoints = new_trainer(), Checkpoints(str(tmp_path / "file"))
    with pytest.raises(OSError, match="file"):
        trainer.save(lambda state: checkpoints.save(0, state, trainer.settings))
