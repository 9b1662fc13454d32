"""Sets the winner beside an ordinary model, and each arm's winner beside the base arm's."""

from collections.abc import Callable
from operator import attrgetter
from statistics import mean
from typing import Any

import numpy as np

from study.files import file_name, write_json
from study.pipeline.retraining import Retrainer, Retraining, Scored
from study.results.comparison import write_comparison
from study.results.tables import params_of
from study.robust.scores import crossed_interval
from study.settings.validation import validate
from study.store.folder import StudyFolder
from study.store.trials import Trial
from study.training.epochs import Epoch

ORDINARY = {
    **dict.fromkeys(("train.epsilon", "train.sigma", "train.gamma", "train.awp", "train.s2o"), 0),
    "train.loss": "at",
    # Its best epoch is then the most accurate one, as anyone would pick it.
    "search.min_clean": 1,
}


def add_comparisons(
    retrainer: Retrainer, winners: list[Trial], summary: dict[str, Any]
) -> dict[str, Any]:
    """`winners` has the best trial of each arm, the study's winner first."""
    study, base = retrainer.study, retrainer.study.space.base
    wanted: dict[tuple[str, int] | None, Retraining] = {
        (winner.arm, seed): _on_seed(study, winner, seed)
        for seed in base.seeds
        for winner in winners
    }
    if base.evaluate.ordinary:
        settings = validate(winners[0].settings(study.space).flat() | ORDINARY)
        wanted[None] = Retraining("the ordinary model", settings, study.path / "ordinary")
    scored = dict(zip(wanted, retrainer.run(list(wanted.values())), strict=True))

    if ordinary := scored.get(None):
        summary = summary | {"ordinary": _cost(summary["best"]["evaluation"], ordinary.evaluation)}
    if study.space.arms:
        runs: dict[str, dict[int, Scored]] = {arm: {} for arm in study.space.arms}
        for key, run in scored.items():
            # A model that predicts one class would count as robust on all of that class.
            if key and run and not run.evaluation["collapsed"]:
                runs[key[0]][key[1]] = run
        summary = summary | {"comparison": _comparison(study, winners, runs, summary)}
        write_comparison(study.path, summary["comparison"])
    write_json(study.path / "summary.json", summary)
    return summary


def _on_seed(study: StudyFolder, winner: Trial, seed: int) -> Retraining:
    arm = f"{list(study.space.arms).index(winner.arm)}-{file_name(winner.arm)}"
    return Retraining(
        f"{winner.arm}, seed {seed}",
        winner.settings(study.space).model_copy(update={"seed": seed}),
        study.path / "comparison" / arm / f"seed-{seed}",
        measures_memory=True,
    )


def _cost(winner: dict[str, Any], ordinary: dict[str, Any]) -> dict[str, Any]:
    kept = ("clean", "robust", "clean_interval", "robust_interval", "collapsed")
    return {key: ordinary[key] for key in kept} | {
        "clean_given_up": ordinary["clean"] - winner["clean"],
        "robust_gained": winner["robust"] - ordinary["robust"],
    }


def _comparison(
    study: StudyFolder,
    winners: list[Trial],
    runs: dict[str, dict[int, Scored]],
    summary: dict[str, Any],
) -> dict[str, Any]:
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
    result = summary["best"]["evaluation"]
    facts = ("method", "images", "norm", "epsilon", "extra_training_images")
    return {key: result[key] for key in facts} | {"seeds": seeds, "arms": rows}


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
