"""A trial as the rest of the program sees it, and the rules that rank trials."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypedDict

from study.settings.schema import Settings
from study.settings.space import Point, Space
from study.training.epochs import Epoch, best_epoch

State = Literal["running", "complete", "pruned", "failed"]


class Pruning(TypedDict):
    epoch: int
    score: float
    """The trial's best up to that epoch."""
    bar: float
    bar_is: str


@dataclass(frozen=True)
class Trial:
    number: int
    state: State
    point: Point
    min_clean: float
    """As it was when the trial began, since it decides which epoch's weights are kept."""
    started: float
    ended: float | None = None
    history: tuple[Epoch, ...] = ()
    error: str | None = None
    rescored: float | None = None
    """Validation accuracy under the APGD preset, for a finalist."""
    arm: str = ""
    final_epochs: int | None = None
    """The length of a final trial. None for one of the search's short trials."""
    repeats: int | None = None
    """The search trial whose point a final trial has, unless it was the only point."""
    pruning: Pruning | None = None
    """Why it was pruned. Older studies do not say."""

    @property
    def changes(self) -> Point:
        """Where it departs from the space at its point."""
        return {"train.epochs": self.final_epochs} if self.final_epochs else {}

    def settings(self, space: Space) -> Settings:
        own = self.point | self.changes | {"search.min_clean": self.min_clean}
        return space.variants[self.arm].at(own)

    @cached_property
    def best(self) -> Epoch:
        return best_epoch(self.history, self.min_clean)

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history)


@dataclass(frozen=True)
class FinalPlan:
    count: int
    """Final trials for each arm."""
    epochs: int
    made_for: str
    """The search and the budget that it followed from."""


def searched(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that tried a new point, which are those that count against `search.trials`."""
    return [trial for trial in trials if trial.repeats is None]


def merit(epoch: Epoch, min_clean: float) -> float:
    """What the sampler and the pruner maximise. It steers them away from what cannot win."""
    robust = 0.0 if epoch.collapsed else epoch.val_robust
    return robust - 5 * max(0.0, min_clean - epoch.val_clean)


def contenders(trials: Iterable[Trial], min_clean: float = 0) -> list[Trial]:
    """The trials that may win, the most robust first."""
    complete = (trial for trial in trials if trial.state == "complete")
    fit = (t for t in complete if not t.best.collapsed and t.best.val_clean >= min_clean)
    return sorted(fit, key=lambda t: (-t.best.val_robust, -t.best.val_clean, t.number))


def front(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that no other beats on both clean and robust accuracy, the most robust first."""
    unbeaten: list[Trial] = []
    for trial in contenders(trials):
        if not unbeaten or trial.best.val_clean > unbeaten[-1].best.val_clean:
            unbeaten.append(trial)
    return unbeaten


def finalists(trials: Iterable[Trial], count: int, min_clean: float) -> list[Trial]:
    """The best few. An earlier launch's winner stays among them, until it is outscored."""
    ranked = contenders(trials, min_clean)
    rescored = [trial for trial in ranked if trial.rescored is not None]
    holder = max(rescored, key=lambda trial: trial.rescored or 0, default=None)
    return [trial for place, trial in enumerate(ranked) if place < count or trial is holder]
