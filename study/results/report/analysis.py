"""What the trials say about the space: which settings matter."""

import warnings

import optuna

from study.settings.space import Space, label
from study.store.journal import distributions
from study.store.trials import Trial, merit

FEWEST_TRIALS_FOR_IMPORTANCE = 6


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
