"""What the trial loop needs from whoever has trials to run."""

from dataclasses import dataclass
from typing import Any, Protocol

from study.cluster.failure import Failure
from study.search.tasks import TrialKey
from study.settings.schema import Settings
from study.training.epochs import Epoch


@dataclass(frozen=True)
class TrialSpec:
    key: TrialKey
    name: str
    settings: Settings
    epochs_done: int = 0
    """In earlier launches."""

    def config(self) -> dict[str, Any]:
        """As Tune gets it."""
        settings = self.settings.model_dump(exclude={"search": {"start"}})
        trial = {"trial": self.key, "name": self.name, "epochs_done": self.epochs_done}
        return trial | {"settings": settings}


class TrialSource(Protocol):
    def next_trial(self) -> TrialSpec | None:
        """None when there is none for now. It is asked again when a running trial has ended."""

    def record(self, key: Any, history: list[Epoch], /) -> bool:
        """Takes a trial's saved epochs. True if it should be pruned."""

    def end(self, key: Any, failure: Failure | None, /) -> None:
        """The trial has finished, was pruned, or has failed."""

    def tick(self) -> None:
        """Called often, also during a long epoch."""
