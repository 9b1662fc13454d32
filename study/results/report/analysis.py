"""What the trials say about the space: which settings matter, and which ranges are too narrow."""

import math
import warnings

import optuna

from study.results.wording import brief
from study.settings.ranges import Choices, Interval, Range
from study.settings.space import Space, label
from study.store.journal import distributions
from study.store.trials import Trial, merit

FEWEST_TRIALS_FOR_IMPORTANCE = 6
EDGE_SHARE = 0.05


def importances(space: Space, trials: list[Trial]) -> dict[str, float]:
    """Optuna's PED-ANOVA, over the scored trials of one arm. Empty if they are too few."""
    inside = [t for t in trials if all(t.point[key] in r for key, r in space.ranges.items())]
    scores = [merit(trial.best, space.base.search.min_clean) for trial in inside]
    if len(space.ranges) < 2 or len(inside) < FEWEST_TRIALS_FOR_IMPORTANCE or len(set(scores)) < 2:
        return {}
    study, ranges = optuna.create_study(direction="maximize"), distributions(space.ranges)
    study.add_trials(
        optuna.create_trial(value=score, params=trial.point, distributions=ranges)
        for trial, score in zip(inside, scores, strict=True)
    )
    with warnings.catch_warnings(action="ignore"):
        # The best quarter against all, since a small study's best tenth is one trial.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {label(key): float(share) for key, share in found.items()}


def edge_notes(space: Space, best: Trial) -> list[str]:
    return [
        f"The best {label(key)}, {brief(best.point[key])}, is at the edge of its range. "
        f"A {end} one may be better."
        for key, options in space.ranges.items()
        if (end := _edge(options, best.point[key]))
    ]


def _edge(options: Range, value: float) -> str | None:
    if not value:
        return None  # No setting goes below 0.
    if isinstance(options, Choices):
        numbers = [choice for choice in options.choices if type(choice) in (int, float)]
        if len(numbers) < max(3, len(options.choices)):
            return None  # Of two choices, either is at an edge.
        options = Interval(min(numbers), max(numbers))
        return {options.low: "lower", options.high: "higher"}.get(value)
    scale = math.log if options.log else float
    low, place, high = map(scale, (options.low, value, options.high))
    if low == high:
        return None
    share = (place - low) / (high - low)
    return "lower" if share <= EDGE_SHARE else "higher" if share >= 1 - EDGE_SHARE else None
