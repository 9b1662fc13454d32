"""Attacks saved models on common ground, and sets each against the first."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from study.data.sampling import stratified
from study.errors import Unscorable
from study.evaluation.autoattack import PRESETS, TITLES
from study.evaluation.schedule import Evaluation
from study.evaluation.workers import OpenWorkers
from study.models import hardware
from study.models.folder import weights_hash
from study.models.outputs import IMAGE_TABLE, RESULT, is_ours
from study.pipeline.common_ground import Entrant, Tested, common_images, common_threat, entrants
from study.pipeline.scoring_options import ScoringOptions
from study.results.console import say
from study.results.evaluation_files import score
from study.results.model_comparison import check_output, show, write_comparison
from study.robust.scores import crossed_interval, wilson_interval
from study.settings.sections.evaluate import EvaluateSettings
from study.settings.sections.model import Side
from study.settings.validation import validate_as

CURVE = (0.5, 1.5, 2)
"""Multiples of the radius, where none are given."""


@dataclass
class _Outcome:
    """By row of a model's own test images."""

    is_known: np.ndarray
    clean: np.ndarray
    broken_at: np.ndarray
    """The smallest radius at which the image fell, or infinity."""
    masked: bool = False

    def standing(self, radius: float) -> np.ndarray:
        return self.clean & (self.broken_at > radius)

    def enter(self, rows: np.ndarray, standing: np.ndarray, radius: float) -> None:
        fallen = rows[~standing]
        self.broken_at[fallen] = np.minimum(self.broken_at[fallen], radius)


def compare(
    paths: Sequence[str | Path], options: ScoringOptions, input_size: Any, output: Path
) -> dict[str, Any]:
    """Writes the comparison's files, and returns what they show."""
    input_size = validate_as(Side | None, "--input-size", input_size)
    models = entrants(paths)
    settings = common_threat(models, options)
    if not options.preset and not all(_evaluations(model, settings) for model in models):
        settings = settings.model_copy(update={"preset": "fast"})
    radius = settings.epsilon
    usual = [share * radius for share in CURVE if settings.norm == "l2" or share * radius < 1]
    others = sorted(set(settings.curve or usual) - {radius})
    check_output(output)
    hardware.keep_freed_memory()
    seed = models[0].card["settings"]["seed"] if options.seed is None else options.seed
    tested = common_images(models, options, input_size, seed)
    labels = tested[0].own.labels[tested[0].rows]
    say(f"Images      {len(labels):,} that none of the models saw")

    attack = _Attacks(settings, others, seed, options.attackers(), output / "progress")
    outcomes = list(map(attack.outcome, models, tested))
    by_radius = [
        {r: outcome.standing(r)[each.rows] for r in (0, *sorted([radius, *others]))}
        for outcome, each in zip(outcomes, tested, strict=True)
    ]
    rows = [
        {"model": model.name}
        | _scores(own, None if own is by_radius[0] else by_radius[0], radius)
        | {"warnings": _warnings(model, outcome, tested[0].model.classes)}
        for model, outcome, own in zip(models, outcomes, by_radius, strict=True)
    ]
    comparison = {
        "models": rows,
        "images": len(labels),
        "image_shape": [3, *[tested[0].model.image_size] * 2],
        "constant": float(np.bincount(labels).max() / len(labels)),
        "norm": settings.norm,
        "epsilon": radius,
        "method": TITLES[settings.preset],
        "attacks": list(PRESETS[settings.preset]),
    }
    write_comparison(output, comparison)
    show(comparison, output)
    return comparison


def _evaluations(model: Entrant, settings: EvaluateSettings) -> dict[Path, dict[str, Any]]:
    """The finished ones under this threat and these attacks, by folder."""
    attacks = list(PRESETS[settings.preset])
    wanted = {"norm": settings.norm, "epsilon": settings.epsilon, "attacks": attacks}
    # A study keeps its winner's evaluation beside the model's folder.
    results = {
        folder: json.loads((folder / RESULT).read_bytes())
        for folder in (model.folder, model.folder.resolve().parent / "evaluation")
        if is_ours(folder / RESULT) and is_ours(folder / IMAGE_TABLE)
    }
    return {folder: each for folder, each in results.items() if wanted.items() <= each.items()}


@dataclass(frozen=True)
class _Attacks:
    settings: EvaluateSettings
    other_radii: list[float]
    seed: int
    workers: OpenWorkers
    progress: Path

    def outcome(self, model: Entrant, tested: Tested) -> _Outcome:
        count, rows = len(tested.own), np.sort(tested.rows)
        outcome = _Outcome(np.zeros(count, bool), np.zeros(count, bool), np.full(count, np.inf))
        for folder, result in _evaluations(model, self.settings).items():
            self._reuse(folder, result, tested, outcome)
        if reused := outcome.is_known[rows].sum():
            say(f"Reused      {model.name}'s finished evaluation, for {reused:,} of the images")
        self._attack(model.name, tested, rows[~outcome.is_known[rows]], outcome, {"curve": []})
        if radii := self.other_radii:
            changes = {"preset": "fast", "epsilon": radii[0], "curve": radii}
            self._attack(f"{model.name}'s curve", tested, rows, outcome, changes)
        return outcome

    def _attack(
        self,
        name: str,
        tested: Tested,
        rows: np.ndarray,
        outcome: _Outcome,
        changes: dict[str, Any],
    ) -> None:
        if not len(rows):
            return
        split, settings = tested.own.select(rows), self.settings.model_copy(update=changes)
        try:
            evaluation = Evaluation(tested.model, split, settings, self.seed, self.progress)
        except Unscorable as error:
            raise Unscorable(f"{name}: {error}") from None
        result = score(evaluation, self.workers, tested.model.classes, name, None)
        outcome.clean[rows] = evaluation.progress.clean == split.labels
        outcome.masked |= result["gradients_masked"]
        for index, radius in enumerate(evaluation.radii):
            outcome.enter(rows, evaluation.progress.standing(index), radius)

    def _reuse(
        self, folder: Path, result: dict[str, Any], tested: Tested, outcome: _Outcome
    ) -> None:
        """Takes over an evaluation if it is of these weights, pixels and labels."""
        if result.get("weights_sha256") != weights_hash(tested.model):
            return
        own = tested.own
        rows = stratified(own.labels, result["images"], result["seed"])
        with (folder / IMAGE_TABLE).open(encoding="utf-8", errors="replace", newline="") as file:
            table = [
                (r["label"] == r["clean"], r["robust"] == "True") for r in csv.DictReader(file)
            ]
        if len(table) != len(rows) or own.select(rows).fingerprint != result["data_sha256"]:
            return
        clean, robust = np.array(table).T
        if (clean.mean(), robust.mean()) == (result["clean"], result["robust"]):  # Not edited.
            outcome.is_known[rows], outcome.clean[rows] = True, clean
            outcome.masked |= result["gradients_masked"]
            outcome.enter(rows, robust, self.settings.epsilon)


def _scores(
    own: dict[float, np.ndarray], base: dict[float, np.ndarray] | None, radius: float
) -> dict[str, Any]:
    """Each takes a radius to the images that stand at it."""
    scores: dict[str, Any] = {}
    for name, at in (("clean", 0), ("robust", radius)):
        low, high = wilson_interval(int(own[at].sum()), len(own[at]))
        scores[name] = {"mean": float(own[at].mean()), "low": low, "high": high}
        if base:
            scores[f"{name}_difference"] = crossed_interval(own[at][None] * 1.0 - base[at], -1)
    curve = [{"epsilon": at, "robust": float(own[at].mean())} for at in own if at]
    return scores | {"curve": curve}


def _warnings(model: Entrant, outcome: _Outcome, classes: list[str]) -> list[str]:
    extra = model.card["data"]["images"].get("extra", 0)
    warnings = {
        "Its gradients are masked, so its true robust accuracy may be far lower.": outcome.masked,
        "Its training is unfinished.": model.card.get("unfinished"),
        f"It was trained with {extra:,} extra images.": extra,
        "It has other classes than the first model, and each counts as an answer.": (
            set(model.card["classes"]) != set(classes)
        ),
    }
    return [text for text, applies in warnings.items() if applies]
