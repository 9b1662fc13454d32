"""The task that trains a trial. Only its worker imports torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from study.settings.schema import Settings
from study.training.epochs import Epoch

if TYPE_CHECKING:
    from study.cluster.worker import Worker
    from study.store.checkpoints import Checkpoints
    from study.training.inputs import Inputs
    from study.training.trainer import Trainer

TrialKey = int | str
"""A search trial's number, or a retraining's hash."""


@dataclass(frozen=True)
class Shared:
    """What a study's workers keep loaded."""

    inputs: "Inputs"
    checkpoints: "Checkpoints | None"


@dataclass(frozen=True)
class Train:
    """Train to the end of the epoch, or until a checkpoint is due. Save, and return the history."""

    trial: TrialKey
    settings: Settings

    def __call__(self, worker: "Worker") -> list[Epoch]:
        inputs, checkpoints = worker.shared.inputs, worker.shared.checkpoints

        def resume() -> "Trainer":
            trainer = inputs.new_trainer(self.settings, worker.group)
            trainer.resume(checkpoints.load(self.trial, self.settings))
            return trainer

        trainer = worker.cached(self, resume)
        trainer.advance(self.settings.search.checkpoint_seconds)
        trainer.save(lambda state: checkpoints.save(self.trial, state, self.settings))
        return trainer.history
