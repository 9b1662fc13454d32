"""Decides which trial runs next, and when one ends. It knows nothing of Ray."""

import math
import time
from collections.abc import Callable

from study.errors import StudyError
from study.robust.epochs import Epoch
from study.search.relay import Failure
from study.search.sampling import propose
from study.settings.schema import Settings
from study.settings.space import Space
from study.store.folder import StudyFolder
from study.store.trials import State, Trial

# Divergence and lack of memory depend on the point, so they take more trials to be sure of.
FAILURES_IN_A_ROW = {"error": 3, "memory": 5, "diverged": 6}


def settings_of(trial: Trial, space: Space) -> Settings:
    return space.at(trial.point | {"search.min_clean": trial.min_clean})


class Policy:
    def __init__(self, folder: StudyFolder, on_change: Callable[[Trial], None]) -> None:
        self.folder, self.record, self.space = folder, folder.record, folder.space
        self.search, self.on_change = self.space.base.search, on_change
        self.adoptable = [trial for trial in self.record.trials if trial.state == "running"]
        self.shares: dict[int, float] = {}
        """How far each trial that runs in this launch has come."""
        self.failures: list[Failure] = []
        self._clock = time.monotonic()

    def why_no_new_trial(self) -> str | None:
        trials = self.record.trials
        if len(trials) >= self.search.trials:
            return "The trial budget is spent."
        complete = [trial.seconds for trial in trials if trial.state == "complete"]
        expected = sum(complete) / max(1, len(complete))
        if trials and self._spent() + expected > 3600 * (self.search.hours or math.inf):
            return "The time budget is spent."
        return None

    def has_work(self) -> bool:
        wanted = not self.why_no_new_trial()
        return bool(self.adoptable) or (
            wanted and propose(self.space, self.record.trials) is not None
        )

    def next_trial(self) -> Trial | None:
        """First the trials that an earlier launch left running. None when there are no more."""
        if self.adoptable:
            trial = self.adoptable.pop(0)
        elif self.why_no_new_trial() or (point := propose(self.space, self.record.trials)) is None:
            return None
        else:
            trial = self.record.begin(point, self.space.ranges, self.search.min_clean)
        self.shares[trial.number] = len(trial.history) / settings_of(trial, self.space).train.epochs
        self.on_change(trial)
        return trial

    def progressed(self, number: int, history: list[Epoch], share: float) -> bool:
        """Record what a trial has saved. True if the trial is over."""
        self.record.add_epochs(number, history)
        self.shares[number] = share
        trial = self.record.trials[number]
        train = settings_of(trial, self.space).train
        # A trial is weak by design while ε warms up, so it first gets an epoch at its full radius.
        warm = len(history) >= train.epsilon_warmup * train.epochs + 1
        behind = warm and self.record.report(number, history[-1])
        if len(history) == train.epochs:
            self._end(number, "complete")
        elif behind and self.search.prune:
            self._end(number, "pruned")
        else:
            self._tick()
            self.on_change(trial)
            return False
        self.failures.clear()
        return True

    def failed(self, number: int, failure: Failure) -> None:
        self._end(number, "failed", failure.message)
        self.failures.append(failure)
        recent = self.failures[-FAILURES_IN_A_ROW[failure.kind] :]
        ever_worked = any(trial.state == "complete" for trial in self.record.trials)
        if [f.kind for f in recent] == [failure.kind] * FAILURES_IN_A_ROW[failure.kind] and (
            failure.kind == "error" or not ever_worked
        ):
            raise StudyError(
                f"Stopped early: {len(recent)} trials in a row failed. {failure.message}"
            )

    def share_done(self) -> float:
        ended = sum(trial.state != "running" for trial in self.record.trials)
        by_trials = (ended + sum(self.shares.values())) / max(self.search.trials, ended + 1e-9)
        return min(1.0, max(by_trials, self._spent() / (3600 * (self.search.hours or math.inf))))

    def _end(self, number: int, state: State, error: str | None = None) -> None:
        del self.shares[number]
        trial = self.record.end(number, state, error)
        self._tick()
        self.on_change(trial)
        self.folder.drop_spent_checkpoints()

    def _spent(self) -> float:
        return self.record.seconds + time.monotonic() - self._clock

    def _tick(self) -> None:
        self.record.spend(time.monotonic() - self._clock)
        self._clock = time.monotonic()
