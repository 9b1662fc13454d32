"""A trial as Tune runs it: its config is its settings, and a step is an epoch.

The training happens on a warm worker group, so this process imports no torch.
"""

from typing import Any

from ray import tune

from study.cluster.client import Client
from study.cluster.failure import Failure
from study.search.tasks import Train
from study.settings.schema import Settings
from study.training.epochs import Epoch


class AdversarialTraining(tune.Trainable):
    def setup(self, config: dict[str, Any], pool: Client) -> None:  # type: ignore[override]
        self.pool = pool
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.task = Train(new_config["trial"], Settings.model_validate(new_config["settings"]))
        self.epochs = min(new_config["epochs_done"], self.task.settings.train.epochs - 1)
        return True

    def step(self) -> dict[str, Any]:
        history: list[Epoch] = []
        while len(history) <= self.epochs:  # A long epoch takes several tasks.
            outcome = self.pool.attempt(self.task, affinity=self.task.trial)
            if isinstance(outcome, Failure):
                return {"failure": outcome, "done": True}
            history = outcome[0]
        self.epochs = len(history)
        return history[-1].metrics() | {
            "epoch": self.epochs,
            # All of it, since a worker's death can hide an epoch that it had saved.
            "history": history,
            "done": self.epochs == self.task.settings.train.epochs,
        }
