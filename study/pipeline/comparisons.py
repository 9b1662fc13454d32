"""Sets the winner beside an ordinary model, and each arm's winner beside the base arm's."""

from collections.abc import Callable
from operator import attrgetter
from statistics import mean
from typing import Any

import numpy as np

from study.pipeline.context import Study
from study.pipeline.retraining import Scored
from study.results.comparison import write_comparison
from study.results.tables import params_of
from study.robust.scores import crossed_interval
from study.store.summary import Best, Comparison, Ordinary
from study.store.trials import Trial
from study.training.epochs import Epoch


def cost_of_robustness(best: Best, scored: Scored) -> Ordinary:
    winner, ordinary = best["evaluation"], scored.evaluation
    return Ordinary(
        clean=ordinary["clean"],
        robust=ordinary["robust"],
        clean_interval=ordinary["clean_interval"],
        robust_interval=ordinary["robust_interval"],
        collapsed=ordinary["collapsed"],
        method=ordinary["method"],
        clean_given_up=ordinary["clean"] - winner["clean"],
        robust_gained=winner["robust"] - ordinary["robust"],
    )


def compare_arms(
    study: Study, winners: list[Trial], retrained: dict[tuple[str, int], Scored], best: Best
) -> Comparison:
    runs: dict[str, dict[int, Scored]] = {arm: {} for arm in study.space.arms}
    for (arm, seed), run in retrained.items():
        # A model that predicts one class would count as robust on all of that class.
        if not run.evaluation["collapsed"]:
            runs[arm][seed] = run
    result = next((run.evaluation for run in retrained.values()), best["evaluation"])
    comparison = Comparison(
        method=result["method"],
        images=result["images"],
        image_shape=result["image_shape"],
        constant=result["constant"],
        norm=result["norm"],
        epsilon=result["epsilon"],
        extra_training_images=result["extra_training_images"],
        seeds=study.space.base.seeds,
        arms=_rows(study, winners, runs),
    )
    write_comparison(study.folder.path, dict(comparison))
    return comparison


def _rows(
    study: Study, winners: list[Trial], runs: dict[str, dict[int, Scored]]
) -> list[dict[str, Any]]:
    base_arm, trials, rows = next(iter(runs)), {winner.arm: winner for winner in winners}, []
    seeds = study.space.base.seeds
    for arm, own in runs.items():
        row: dict[str, Any] = {"arm": arm, "seeds": list(own)}
        if trial := trials.get(arm):
            row |= {"trial": trial.number, "params": params_of(trial, study.space)}
        if len(own) > 1:
            row |= _scores(list(own.values()))
        # With a seed missing, those that are left would flatter their arm.
        if arm != base_arm and list(own) == list(runs[base_arm]) == seeds:
            for name in ("clean", "robust"):
                ours, theirs = (
                    _matrix([each[seed] for seed in seeds], attrgetter(name))
                    for each in (own, runs[base_arm])
                )
                row[f"{name}_difference"] = crossed_interval(ours - theirs, -1)
        rows.append(row)
    return rows


def _scores(runs: list[Scored]) -> dict[str, Any]:
    histories = [[Epoch(**epoch) for epoch in run.card["history"]] for run in runs]
    peaks = [run.card["peak_bytes"] for run in runs if run.card["peak_bytes"]]
    return {
        "clean": crossed_interval(_matrix(runs, attrgetter("clean")), 0),
        "robust": crossed_interval(_matrix(runs, attrgetter("robust")), 0),
        "generalisation_gap": mean(history[-1].generalisation_gap or 0 for history in histories),
        "seconds": mean(sum(epoch.training_seconds for epoch in history) for history in histories),
        "peak_mib": max(peaks) / 2**20 if peaks else None,
        "warnings": list(dict.fromkeys(w for run in runs for w in run.evaluation["warnings"])),
    }


def _matrix(runs: list[Scored], outcomes: Callable[[Scored], np.ndarray]) -> np.ndarray:
    return np.array([outcomes(run) for run in runs], float)
