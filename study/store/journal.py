"""The one record of a study's trials: Optuna's journal, written by the driver alone."""

from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from study.errors import InputError, cause
from study.settings.ranges import Choices, Range
from study.settings.space import Point
from study.store.trials import FinalPlan, Pruning, State, Trial, merit
from study.training.epochs import Epoch

STATES: dict[State, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
STEPS_FOR_EACH_ARM = 1_000_000


def distributions(ranges: dict[str, Range]) -> dict[str, BaseDistribution]:
    def convert(options: Range) -> BaseDistribution:
        if isinstance(options, Choices):
            return CategoricalDistribution(options.choices)
        if options.whole:
            return IntDistribution(int(options.low), int(options.high), options.log)
        return FloatDistribution(options.low, options.high, options.log)

    return {key: convert(options) for key, options in ranges.items()}


class _Unlocked:
    """The folder's lock already admits one writer. Optuna's own would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Journal:
    def __init__(self, path: Path, shown_as: Path | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        _drop_torn_line(path)
        try:
            self._open(path)
        except (ValueError, LookupError, TypeError, AssertionError) as error:
            raise InputError(f"{shown_as or path} is damaged ({cause(error)}).") from None

    def _open(self, path: Path) -> None:
        self._storage = JournalStorage(JournalFileBackend(str(path), _Unlocked()))  # type: ignore[arg-type]
        if not self._storage.get_all_studies():
            optuna.create_study(storage=self._storage, study_name="study", direction="maximize")
        self._study = optuna.load_study(storage=self._storage, study_name="study")
        self._study_id = self._storage.get_study_id_from_name("study")
        notes = self._study.user_attrs
        self.seconds: float = notes.get("seconds", 0.0)
        """Time spent searching, over all launches."""
        self.final_seconds: float = notes.get("final seconds", 0.0)
        self.finals = FinalPlan(**notes["finals"]) if "finals" in notes else None
        self.tested: list[int] = notes.get("tested", [])
        """The winners that have been scored on the test images."""
        self.trials = [
            replace(_read(trial), rescored=notes.get(f"rescored {trial.number}"))
            for trial in self._study.get_trials(deepcopy=False)
        ]

    def begin(
        self,
        point: Point,
        ranges: dict[str, Range],
        min_clean: float,
        arm: str = "",
        final_epochs: int | None = None,
        repeats: int | None = None,
    ) -> Trial:
        """One line of the journal, so a kill leaves a whole trial or none."""
        final = {"final_epochs": final_epochs, "repeats": repeats} if final_epochs else {}
        trial = optuna.create_trial(
            state=TrialState.RUNNING,
            params=point,
            distributions=distributions(ranges),
            user_attrs={"min_clean": min_clean, "arm": arm} | final,
        )
        trial.datetime_start = datetime.now()
        self._study.add_trial(trial)
        self.trials.append(_read(self._frozen(len(self.trials))))
        return self.trials[-1]

    def add_epochs(self, number: int, history: list[Epoch]) -> None:
        """Epochs that are recorded already are left as they are."""
        for epoch in history:
            known = self.trials[number].history[epoch.epoch - 1 :][:1]
            if known != (epoch,):
                self._note(number, f"epoch {epoch.epoch}", asdict(epoch))
        self.trials[number] = replace(self.trials[number], history=tuple(history))

    def of_arm(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.arm == arm]

    def report(self, number: int, epoch: Epoch, arm_number: int) -> None:
        """For Optuna's own tools, which compare trials at a step. So each arm has its own."""
        value = merit(epoch, self.trials[number].min_clean)
        step = arm_number * STEPS_FOR_EACH_ARM + epoch.epoch
        self._storage.set_trial_intermediate_value(self._id(number), step, value)

    def note_pruning(self, number: int, why: Pruning) -> None:
        self._note(number, "pruning", why)

    def end(self, number: int, state: State, error: str | None = None) -> Trial:
        trial = self.trials[number]
        if error:
            self._note(number, "error", error)
        values = None if state == "failed" else [merit(trial.best, trial.min_clean)]
        self._storage.set_trial_state_values(self._id(number), STATES[state], values)
        self.trials[number] = _read(self._frozen(number))
        return self.trials[number]

    def rescore(self, number: int, robust: float) -> None:
        # On the study, since Optuna never changes a finished trial.
        self._study.set_user_attr(f"rescored {number}", robust)
        self.trials[number] = replace(self.trials[number], rescored=robust)

    def plan(self, finals: FinalPlan) -> None:
        self._study.set_user_attr("finals", asdict(finals))
        self.finals = finals

    def mark_tested(self, number: int) -> None:
        if number not in self.tested:
            self.tested = [*self.tested, number]
            self._study.set_user_attr("tested", self.tested)

    def spend(self, seconds: float, on_finals: bool = False) -> None:
        if on_finals:
            self.final_seconds += seconds
            self._study.set_user_attr("final seconds", self.final_seconds)
        else:
            self.seconds += seconds
            self._study.set_user_attr("seconds", self.seconds)

    def _id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _frozen(self, number: int) -> FrozenTrial:
        return self._storage.get_trial(self._id(number))

    def _note(self, number: int, key: str, value: Any) -> None:
        self._storage.set_trial_user_attr(self._id(number), key, value)


def _read(trial: FrozenTrial) -> Trial:
    notes = trial.user_attrs
    assert trial.datetime_start
    if trial.state in (TrialState.COMPLETE, TrialState.PRUNED) and "epoch 1" not in notes:
        raise ValueError(f"trial {trial.number} has ended with no epochs")
    return Trial(
        number=trial.number,
        state=next(name for name, state in STATES.items() if state == trial.state),
        point=dict(trial.params),
        min_clean=notes["min_clean"],
        arm=notes["arm"],
        final_epochs=notes.get("final_epochs"),
        repeats=notes.get("repeats"),
        pruning=notes.get("pruning") if trial.state == TrialState.PRUNED else None,
        started=trial.datetime_start.timestamp(),
        ended=trial.datetime_complete.timestamp() if trial.datetime_complete else None,
        history=tuple(Epoch(**value) for key, value in notes.items() if key.startswith("epoch ")),
        error=notes.get("error") if trial.state == TrialState.FAIL else None,
    )


def _drop_torn_line(path: Path) -> None:
    """A kill or a full disk can cut the last line short, and Optuna would append to it."""
    if path.exists():
        with path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
