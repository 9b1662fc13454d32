"""The search as a source of trials: which runs next, and when one ends. It needs no Ray."""

from collections.abc import Callable

from study.cluster.failure import Failure
from study.errors import StudyError
from study.search.clock import Clock
from study.search.finals import due_for_final, planned_for
from study.search.pruning import why_to_prune
from study.search.sampling import grid_size, propose
from study.search.source import TrialSpec
from study.settings.space import Point, Space
from study.store.folder import StudyFolder
from study.store.trials import FinalPlan, State, Trial, searched
from study.training.epochs import Epoch

# Divergence and lack of memory depend on the point, so they take more trials to be sure of.
FAILURES_IN_A_ROW = {"error": 3, "memory": 5, "diverged": 6}


def most_trials(space: Space) -> int:
    """Over all arms. A space with few points ends before its budget does."""
    if space.arms:
        return sum(map(most_trials, space.arms.values()))
    search = space.base.search
    finite = search.sampler == "grid" or not space.ranges
    return min(search.trials, grid_size(space) + len(search.start)) if finite else search.trials


class Policy:
    def __init__(
        self,
        folder: StudyFolder,
        on_change: Callable[[Trial], None],
        plan_finals: Callable[[float], FinalPlan],
        started: float | None = None,
    ) -> None:
        """`plan_finals` takes the seconds that are left. `started` is when the command began."""
        self.folder, self.journal, self.space = folder, folder.journal, folder.space
        self.search, self.on_change = self.space.base.search, on_change
        self.plan_finals, self.most_trials = plan_finals, most_trials(self.space)
        self.adoptable = [trial for trial in self.journal.trials if trial.state == "running"]
        self.running: dict[int, int] = {}
        """The epochs that each trial of this launch is to have."""
        self.failures: list[Failure] = []
        self.clock = Clock(self.journal, self.search, started)
        self._has_points = True

    def is_out_of_time(self) -> bool:
        trials = searched(self.journal.trials)
        complete = [trial.seconds for trial in trials if trial.state == "complete"]
        expected = sum(complete) / max(1, len(complete))
        return bool(trials) and self.clock.searched() + expected > self.clock.search_budget

    def has_work(self) -> bool:
        return bool(self.adoptable or self._next_point() or self._needs_plan() or self._due())

    def next_trial(self) -> TrialSpec | None:
        """First the trials that an earlier launch left running, then new points, then finals."""
        trial = self.adoptable.pop(0) if self.adoptable else self._new_point() or self._new_final()
        if not trial:
            return None
        settings = trial.settings(self.space)
        self.running[trial.number] = settings.train.epochs
        self.on_change(trial)
        return TrialSpec(trial.number, f"trial-{trial.number}", settings, len(trial.history))

    def _new_point(self) -> Trial | None:
        if not (proposal := self._next_point()):
            return None
        arm, point = proposal
        space, epochs = self.space.variants[arm], self.search.final_epochs
        # With no other point to compare it to, a short trial would tell nothing.
        if most_trials(space) == 1 and isinstance(epochs, int):
            return self._begin(arm, point, max(epochs, space.at(point).train.epochs))
        return self._begin(arm, point)

    def _next_point(self) -> tuple[str, Point] | None:
        """Arms take turns. When time is up they finish the round, so all get as many trials."""
        if not self._has_points:
            return None
        trials = {arm: searched(self.journal.of_arm(arm)) for arm in self.space.variants}
        budget = self.search.trials
        if self.is_out_of_time():
            budget = min(budget, max(map(len, trials.values())))
        for arm in sorted(trials, key=lambda arm: len(trials[arm])):
            space = self.space.variants[arm]
            if len(trials[arm]) < budget and (point := propose(space, trials[arm])) is not None:
                return arm, point
        self._has_points = False
        return None

    def _new_final(self) -> Trial | None:
        if self._needs_plan():
            self.journal.plan(self.plan_finals(self.clock.left()))
        if not (plan := self.journal.finals) or not (leader := self._due()):
            return None
        return self._begin(leader.arm, leader.point, plan.epochs, leader.number)

    def _needs_plan(self) -> bool:
        """Every arm is timed first, so that one length suits them all."""
        if not self.search.final_epochs or self._plan():
            return False
        states = [
            {trial.state for trial in searched(self.journal.of_arm(arm))}
            for arm in self.space.variants
        ]
        timed = [own for own in states if "complete" in own]
        return bool(timed) and not any("running" in own for own in states if own not in timed)

    def _plan(self) -> FinalPlan | None:
        plan = self.journal.finals
        return plan if plan and plan.made_for == planned_for(self.folder) else None

    def _due(self) -> Trial | None:
        return due_for_final(self.folder, plan) if (plan := self._plan()) else None

    def _begin(
        self, arm: str, point: Point, epochs: int | None = None, repeats: int | None = None
    ) -> Trial:
        ranges = self.space.variants[arm].ranges
        return self.journal.begin(point, ranges, self.search.min_clean, arm, epochs, repeats)

    def record(self, number: int, history: list[Epoch]) -> bool:
        """Enter the epochs that a trial has saved. True if it should be pruned."""
        self.journal.add_epochs(number, history)
        trial = self.journal.trials[number]
        self.journal.report(number, history[-1], list(self.space.variants).index(trial.arm))
        train, arm = trial.settings(self.space).train, self.journal.of_arm(trial.arm)
        if why := why_to_prune(trial, train, arm) if self.search.prune else None:
            self.journal.note_pruning(number, why)
        self._time().save()
        self.on_change(trial)
        return bool(why)

    def end(self, number: int, failure: Failure | None) -> None:
        if failure:
            self._fail(number, failure)
            return
        is_whole = len(self.journal.trials[number].history) == self.running[number]
        self._end(number, "complete" if is_whole else "pruned")
        self.failures.clear()

    def tick(self) -> None:
        self._time().tick()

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
        """Of the epochs of the search and of its final trials, or of the time if that is more."""
        trials, plan = self.journal.trials, self._plan()
        short = self.space.base.train.epochs
        done = sum(
            len(t.history) if t.state == "running" else t.final_epochs or short for t in trials
        )
        finals = sum(trial.final_epochs or 0 for trial in trials)
        if not plan and isinstance(self.search.final_epochs, int):
            finals = max(finals, self.search.final_epochs * self.search.finalists)
        points = self.most_trials if self._has_points else len(searched(trials))
        by_time = 1 - self.clock.left() / self.clock.budget if self.search.hours else 0
        if self.search.final_epochs == "auto" and not plan:
            return min(1.0, by_time)
        by_epochs = done / max(1, points * short + finals)
        return min(1.0, by_epochs if plan else max(by_epochs, by_time))

    def _end(self, number: int, state: State, error: str | None = None) -> None:
        self._time().save()
        del self.running[number]
        trial = self.journal.end(number, state, error)
        self.on_change(trial)
        self.folder.drop_spent_checkpoints()

    def _time(self) -> Clock:
        if self.running:
            self.clock.is_searching = bool(searched(self.journal.trials[n] for n in self.running))
        return self.clock
