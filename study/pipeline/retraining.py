"""Trains and scores fixed settings outside the search: the ordinary model, and each arm's seeds."""

import hashlib
import pickle
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import ray

from study.cluster.dispatcher import Failure
from study.cluster.pool import Crews, advanced
from study.evaluation.schedule import Evaluation
from study.evaluation.workers import OpenWorkers
from study.models.folder import CARD, load_model, read_card, save_model
from study.results.console import progress_bar, say
from study.results.evaluation_files import score, write_evaluation
from study.search.tasks import Advance, MeasureMemory
from study.settings.schema import SAME_RESULT, Settings
from study.store.folder import StudyFolder
from study.training.inputs import Inputs


@dataclass(frozen=True)
class Retraining:
    title: str
    settings: Settings
    folder: Path
    measures_memory: bool = False


@dataclass(frozen=True)
class Scored:
    evaluation: dict[str, Any]
    clean: np.ndarray
    """For each test image, whether it is classified correctly. Likewise `robust`."""
    robust: np.ndarray
    card: dict[str, Any]


@dataclass(frozen=True)
class Retrainer:
    """Each retraining ends as a model folder, which a later launch finds and keeps."""

    study: StudyFolder
    inputs: Inputs
    crews: Callable[[], Crews]
    attackers: OpenWorkers

    def run(self, retrainings: list[Retraining]) -> list[Scored | None]:
        """None stands for a retraining that failed."""
        if missing := [each for each in retrainings if not self._is_saved(each)]:
            self._train({self._key(each): each for each in missing})
        self.study.checkpoints.drop_retrainings()
        return [self._score(each) if self._is_saved(each) else None for each in retrainings]

    def _key(self, retraining: Retraining) -> str:
        """The study's id vouches for the data and the starting weights."""
        settings = retraining.settings
        model = settings.model.model_dump(exclude={"weights"})
        train = settings.train.model_dump(exclude=set(SAME_RESULT))
        parts = (self.study.id, settings.seed, settings.search.min_clean, model, train)
        return hashlib.sha256(repr((*parts, retraining.title)).encode()).hexdigest()[:16]

    def _is_saved(self, retraining: Retraining) -> bool:
        card = read_card(retraining.folder) if (retraining.folder / CARD).exists() else {}
        return card.get("retraining") == self._key(retraining)

    def _train(self, retrainings: dict[str, Retraining]) -> None:
        crews = self.crews()
        with progress_bar("Retraining") as update:
            peaks = self._measure_memory(retrainings)
            for key, each in retrainings.items():
                ray.get(crews.relay.book.remote(key, pickle.dumps(Advance(key, each.settings))))
            running = {crews.relay.advance.remote(key): key for key in retrainings}
            shares = dict.fromkeys(retrainings, 0.0)
            while running:
                crews.capacity()
                for reply in ray.wait(list(running), timeout=1)[0]:
                    key, outcome = running.pop(reply), advanced(ray.get(reply))
                    each = retrainings[key]
                    shares[key] = 1.0 if isinstance(outcome, Failure) else outcome.share
                    if shares[key] < 1:
                        running[crews.relay.advance.remote(key)] = key
                        continue
                    crews.relay.release.remote(key)
                    if isinstance(outcome, Failure):
                        say(f"Training {each.title} failed. {outcome.message}")
                    else:
                        self._save(each, peaks.get(key))
                update(sum(shares.values()) / len(shares), f"{len(running)} to go")

    def _measure_memory(self, retrainings: dict[str, Retraining]) -> dict[str, int]:
        orders = {
            key: self.crews().submit(MeasureMemory(each.settings), itemgetter(0))
            for key, each in retrainings.items()
            if each.measures_memory
        }
        while wait(orders.values(), timeout=1).not_done:
            self.crews().capacity()
        # A failure here costs only this figure. If training fails too, that is reported.
        return {key: order.result() for key, order in orders.items() if not order.exception()}

    def _save(self, retraining: Retraining, peak_bytes: int | None) -> None:
        key, settings = self._key(retraining), retraining.settings
        saved, model = self.study.checkpoints.load_finished(key), self.inputs.new_model(settings)
        model.load_state_dict(saved["best_weights"])
        notes = {"history": saved["history"], "peak_bytes": peak_bytes, "retraining": key}
        save_model(model, retraining.folder, settings, self.inputs.data(settings), **notes)

    def _score(self, retraining: Retraining) -> Scored:
        folder, model = retraining.folder, load_model(retraining.folder)
        test = self.inputs.data(retraining.settings).test
        threat = retraining.settings.evaluate.model_copy(update={"curve": []})
        evaluation = Evaluation(model, test, threat, self.study.space.base.seed, folder)
        card, progress = read_card(folder), evaluation.progress
        result = score(evaluation, self.attackers, model.classes, retraining.title, card["data"])
        write_evaluation(folder, evaluation, result, model.classes)
        return Scored(result, progress.clean == test.labels, progress.standing(0), card)
