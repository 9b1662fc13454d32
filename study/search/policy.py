"""The search as a source of trials: which runs next, and when one ends. It needs no Ray."""

import math
import time
from collections.abc import Callable

from study.cluster.failure import Failure
from study.errors import StudyError
from study.search.sampling import grid_size, propose
from study.search.source import TrialSpec
from study.settings.space import Point, Space
from study.store.folder import StudyFolder
from study.store.trials import State, Trial
from study.training.epochs import Epoch

# Divergence and lack of memory depend on the point, so they take more trials to be sure of.
FAILURES_IN_A_ROW = {"error": 3, "memory": 5, "diverged": 6}
SECONDS_BETWEEN_CLOCK_SAVES = 300


def most_trials(space: Space) -> int:
    """Over all arms. A space with few points ends before its budget does."""
    if space.arms:
        return sum(map(most_trials, space.arms.values()))
    search = space.base.search
    finite = search.sampler == "grid" or not space.ranges
    return min(search.trials, grid_size(space) + len(search.start)) if finite else search.trials


class Policy:
    def __init__(self, folder: StudyFolder, on_change: Callable[[Trial], None]) -> None:
        self.folder, self.journal, self.space = folder, folder.journal, folder.space
        self.search, self.on_change = self.space.base.search, on_change
        self.most_trials = most_trials(self.space)
        self.adoptable = [trial for trial in self.journal.trials if trial.state == "running"]
        self.running: dict[int, int] = {}
        """The epochs that each trial of this launch is to have."""
        self.failures: list[Failure] = []
        self._clock = time.monotonic()

    def is_out_of_time(self) -> bool:
        trials = self.journal.trials
        complete = [trial.seconds for trial in trials if trial.state == "complete"]
        expected = sum(complete) / max(1, len(complete))
        return bool(trials) and self._spent() + expected > 3600 * (self.search.hours or math.inf)

    def has_work(self) -> bool:
        return bool(self.adoptable or self._next_point())

    def next_trial(self) -> TrialSpec | None:
        """First the trials that an earlier launch left running. None when there are no more."""
        if self.adoptable:
            trial = self.adoptable.pop(0)
        elif proposal := self._next_point():
            arm, point = proposal
            ranges = self.space.variants[arm].ranges
            trial = self.journal.begin(point, ranges, self.search.min_clean, arm)
        else:
            return None
        settings = trial.settings(self.space)
        self.running[trial.number] = settings.train.epochs
        self.on_change(trial)
        return TrialSpec(trial.number, f"trial-{trial.number}", settings, len(trial.history))

    def _next_point(self) -> tuple[str, Point] | None:
        """Arms take turns. When time is up they finish the round, so all get as many trials."""
        trials = {arm: self.journal.of_arm(arm) for arm in self.space.variants}
        budget = self.search.trials
        if self.is_out_of_time():
            budget = min(budget, max(map(len, trials.values())))
        for arm in sorted(trials, key=lambda arm: len(trials[arm])):
            space = self.space.variants[arm]
            if len(trials[arm]) < budget and (point := propose(space, trials[arm])) is not None:
                return arm, point
        return None

    def record(self, number: int, history: list[Epoch]) -> bool:
        """Enter the epochs that a trial has saved. True if it should be pruned."""
        self.journal.add_epochs(number, history)
        trial = self.journal.trials[number]
        train = trial.settings(self.space).train
        # A trial is weak by design while ε warms up, so it first gets an epoch at its full radius.
        warm = len(history) >= train.epsilon_warmup * train.epochs + 1
        arm_number = list(self.space.variants).index(trial.arm)
        behind = warm and self.journal.report(number, history[-1], arm_number)
        self._save_clock()
        self.on_change(trial)
        return behind and self.search.prune

    def end(self, number: int, failure: Failure | None) -> None:
        if failure:
            self._fail(number, failure)
            return
        is_whole = len(self.journal.trials[number].history) == self.running[number]
        self._end(number, "complete" if is_whole else "pruned")
        self.failures.clear()

    def tick(self) -> None:
        """So that time spent in a long epoch counts against the budget even after a kill."""
        if time.monotonic() - self._clock > SECONDS_BETWEEN_CLOCK_SAVES:
            self._save_clock()

    def _fail(self, number: int, failure: Failure) -> None:
        self._end(number, "failed", failure.message)
        self.failures.append(failure)
        recent = self.failures[-FAILURES_IN_A_ROW[failure.kind] :]
        ever_worked = any(trial.state == "complete" for trial in self.journal.trials)
        if [f.kind for f in recent] == [failure.kind] * FAILURES_IN_A_ROW[failure.kind] and (
            failure.kind == "error" or not ever_worked
        ):
            raise StudyError(
                f"Stopped early: {len(recent)} trials in a row failed. {failure.message}"
            )

    def share_done(self) -> float:
        ended = sum(trial.state != "running" for trial in self.journal.trials)
        shares = (len(self.journal.trials[n].history) / last for n, last in self.running.items())
        by_trials = (ended + sum(shares)) / max(self.most_trials, ended + 1e-9)
        return min(1.0, max(by_trials, self._spent() / (3600 * (self.search.hours or math.inf))))

    def _end(self, number: int, state: State, error: str | None = None) -> None:
        del self.running[number]
        trial = self.journal.end(number, state, error)
        self._save_clock()
        self.on_change(trial)
        self.folder.drop_spent_checkpoints()

    def _spent(self) -> float:
        return self.journal.seconds + time.monotonic() - self._clock

    def _save_clock(self) -> None:
        self.journal.spend(time.monotonic() - self._clock)
        self._clock = time.monotonic()
