"""Stops a trial that is behind, by Optuna's median rule, but not one that only learns late."""

from collections.abc import Sequence
from statistics import median

import optuna

from study.settings.sections.train import TrainSettings
from study.store.trials import Pruning, Trial, merit

FEWEST_PEERS = 2
NEARLY_AS_LARGE = 0.9


def why_to_prune(trial: Trial, train: TrainSettings, arm: Sequence[Trial]) -> Pruning | None:
    """`arm` has the trials that it may be compared with."""
    epoch = len(trial.history)
    # A trial is weak by design while ε warms up, so it first gets an epoch at its full radius.
    is_warm = epoch >= train.epsilon_warmup * train.epochs + 1
    if trial.final_epochs or not is_warm or epoch == train.epochs:
        return None
    peers = [
        merit(other.history[epoch - 1], trial.min_clean)
        for other in arm
        if other.state == "complete" and not other.final_epochs and len(other.history) >= epoch
        # A larger radius is learnt later, so a smaller one is no yardstick for it.
        if _radius(other) >= NEARLY_AS_LARGE * _radius(trial)
    ]
    score = max(merit(each, trial.min_clean) for each in trial.history)
    study = optuna.create_study(direction="maximize")
    study.add_trials(optuna.create_trial(value=v, intermediate_values={epoch: v}) for v in peers)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=FEWEST_PEERS)
    if not pruner.prune(study, optuna.create_trial(value=0, intermediate_values={epoch: score})):
        return None
    larger = " with about as large an epsilon or larger" * ("train.epsilon" in trial.point)
    bar_is = f"the median of the {len(peers)} complete trials{larger}"
    return Pruning(epoch=epoch, score=score, bar=median(peers), bar_is=bar_is)


def _radius(trial: Trial) -> float:
    return trial.point.get("train.epsilon") or 0
