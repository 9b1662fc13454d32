"""Trains and scores fixed settings after the search: the ordinary model, and each arm's seeds.

Each ends as a model folder, which a later launch finds and keeps.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from study.cluster.failure import Failure
from study.cluster.worker import Worker
from study.errors import Unscorable
from study.evaluation.schedule import Evaluation
from study.files import file_name
from study.models.folder import load_model, model_file, read_card, save_model
from study.models.outputs import CARD
from study.pipeline.context import Study
from study.results.console import progress_bar, say
from study.results.evaluation_files import score, write_evaluation
from study.results.model_card import write_model_card
from study.search.source import TrialSpec
from study.search.tuning import run_trials
from study.settings.declaration import UNSET
from study.settings.schema import DECLARED, Settings
from study.settings.stored import as_they_ran, training_settings
from study.settings.validation import validate
from study.store.trials import Trial
from study.training.epochs import Epoch
from study.training.timing import peak_tensor_bytes

_ORDINARY = {key: each.ordinary for key, each in DECLARED.items() if each.ordinary is not UNSET}


@dataclass(frozen=True)
class Scored:
    evaluation: dict[str, Any]
    clean: np.ndarray
    """For each test image, whether it is classified correctly. Likewise `robust`."""
    robust: np.ndarray
    card: dict[str, Any]


@dataclass(frozen=True)
class Retrained:
    """Retrainings that failed are left out."""

    ordinary: Scored | None
    seeds: dict[tuple[str, int], Scored]
    """By arm and seed."""


@dataclass(frozen=True)
class _Retraining:
    title: str
    settings: Settings
    folder: Path
    measures_memory: bool = False


def _wanted(study: Study, winners: list[Trial]) -> dict[tuple[str, int] | None, _Retraining]:
    base = study.space.base
    wanted: dict[tuple[str, int] | None, _Retraining] = {
        (winner.arm, seed): _on_seed(study, winner, seed)
        for seed in base.seeds
        for winner in winners
    }
    if base.evaluate.ordinary:
        settings = validate(winners[0].settings(study.space).flat() | _ORDINARY)
        wanted[None] = _Retraining("the ordinary model", settings, study.folder.path / "ordinary")
    return wanted


def leave_workers_free(study: Study, winners: list[Trial]) -> bool:
    """Whether there are retrainings to do, but too few for all of the worker groups."""
    missing = sum(not _is_saved(each) for each in _wanted(study, winners).values())
    return bool(missing) and missing < study.pool.capacity()


def retrain(study: Study, winners: list[Trial]) -> Retrained:
    """`winners` has the best trial of each arm, the study's winner first."""
    wanted, base = _wanted(study, winners), study.space.base
    if missing := [each for each in wanted.values() if not _is_saved(each)]:
        pool, peaks = study.pool, _measure_memory(study, missing)
        with progress_bar(
            "Training more seeds" if base.seeds else "Training an ordinary model"
        ) as update:
            run_trials(_Queue(study, missing, peaks, update), pool, study.folder.tensorboard)
    study.folder.checkpoints.drop_retrainings()
    scored = {}
    for key, each in wanted.items():
        try:
            if _is_saved(each):
                scored[key] = _score(study, each)
        except Unscorable as error:
            say(f"There is no score for {each.title}. {error}")
    return Retrained(scored.get(None), {key: run for key, run in scored.items() if key})


def _on_seed(study: Study, winner: Trial, seed: int) -> _Retraining:
    arm = f"{list(study.space.arms).index(winner.arm)}-{file_name(winner.arm)}"
    return _Retraining(
        f"{winner.arm}, seed {seed}",
        winner.settings(study.space).model_copy(update={"seed": seed}),
        study.folder.path / "comparison" / arm / f"seed-{seed}",
        measures_memory=True,
    )


def _is_saved(retraining: _Retraining) -> bool:
    card = read_card(retraining.folder) if model_file(retraining.folder, CARD).exists() else {}
    if "retraining" not in card:
        return False
    # A card has the input size worked out. It is the same for the whole study.
    saved, wanted = (
        training_settings(flat | {"model.input_size": None})
        for flat in (as_they_ran(card["settings"]), retraining.settings.flat())
    )
    return saved == wanted


def checkpoint_key(study_id: str, settings: Settings, title: str) -> str:
    """Data and initial weights are fixed for a study id, so the key omits them.

    Stored checkpoints are named by it, so its form must not change.
    """
    used = training_settings(settings.flat())
    model, train = (
        {
            key: value
            for key, value in vars(getattr(settings, name)).items()
            if f"{name}.{key}" in used
        }
        for name in ("model", "train")
    )
    parts = (study_id, settings.seed, settings.search.min_clean, model, train, title)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _measure_memory(study: Study, retrainings: list[_Retraining]) -> dict[str, int]:
    tasks = {
        each.title: study.pool.submit(partial(_peak_bytes, each.settings))
        for each in retrainings
        if each.measures_memory
    }
    # A failure here costs only this figure. If training fails too, that is reported.
    return {title: task.result()[0] for title, task in tasks.items() if not task.exception()}


def _peak_bytes(settings: Settings, worker: Worker) -> int:
    worker.clear()
    new_trainer = partial(worker.shared.inputs.new_trainer, settings, worker.group)
    return peak_tensor_bytes(new_trainer, worker.group.device)


class _Queue:
    """Retrainings as a source of trials, none of which is pruned."""

    def __init__(
        self,
        study: Study,
        retrainings: list[_Retraining],
        peaks: dict[str, int],
        update: Callable[[float, str], None],
    ) -> None:
        self.study, self.peaks, self.update = study, peaks, update
        self.all = {checkpoint_key(study.folder.id, r.settings, r.title): r for r in retrainings}
        self.waiting, self.shares = list(self.all), dict.fromkeys(self.all, 0.0)

    def next_trial(self) -> TrialSpec | None:
        if not self.waiting:
            return None
        each = self.all[key := self.waiting.pop(0)]
        # The key too, since another winner brings another retraining of the same title.
        name = f"{each.title[:50]}-{key[:6]}"
        return TrialSpec(key, name, each.settings)

    def record(self, key: str, history: list[Epoch]) -> bool:
        self.shares[key] = len(history) / self.all[key].settings.train.epochs
        left = sum(share < 1 for share in self.shares.values())
        self.update(sum(self.shares.values()) / len(self.shares), f"{left} to go")
        return False

    def end(self, key: str, failure: Failure | None) -> None:
        each, inputs, self.shares[key] = self.all[key], self.study.inputs, 1.0
        if failure:
            say(f"Training {each.title} failed. {failure.message}")
            return
        saved = self.study.folder.checkpoints.load_finished(key, each.settings)
        model = inputs.new_model(each.settings)
        model.load_state_dict(saved["best_weights"])
        notes = {"history": saved["history"], "peak_bytes": self.peaks.get(each.title)}
        save_model(
            model, each.folder, each.settings, inputs.data(each.settings), retraining=key, **notes
        )

    def tick(self) -> None:
        pass


def _score(study: Study, retraining: _Retraining) -> Scored:
    folder, model = retraining.folder, load_model(retraining.folder)
    test = study.inputs.data(retraining.settings).test
    changes: dict[str, Any] = {"preset": retraining.settings.retraining_preset, "curve": []}
    threat = retraining.settings.evaluate.model_copy(update=changes)
    evaluation, card = (
        Evaluation(model, test, threat, study.space.base.seed, folder),
        read_card(folder),
    )
    result = score(evaluation, study.attackers, model.classes, retraining.title, card["data"])
    write_evaluation(folder, evaluation, result, model.classes)
    write_model_card(folder, result)
    outcome = evaluation.progress
    return Scored(result, outcome.clean == test.labels, outcome.standing(0), card)
