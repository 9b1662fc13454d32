"""Gathers what the report shows."""

import base64
from pathlib import Path
from typing import Any

from study.results import comparison, judgement
from study.results.report import analysis, plots
from study.results.tables import (
    finalist_attack,
    param_labels,
    params_of,
    ranking,
    trial_row,
    trials_legend,
)
from study.results.wording import extra_data_note, threat, threat_of
from study.settings.sections.data import BUILT_IN_SOURCES
from study.store.folder import StudyFolder
from study.store.trials import Trial, contenders
from study.training.epochs import robustness_collapse


def gather(study: StudyFolder, summary: dict[str, Any] | None, show_images: bool) -> dict[str, Any]:
    space, base = study.space, study.space.base
    trials = study.journal.trials
    ranked = ranking(trials, summary["best"]["trial"] if summary else None)
    scored = [trial for trial in ranked if trial.history and trial.state != "failed"]
    leaders = contenders(trials, base.search.min_clean) or scored
    best = trials[summary["best"]["trial"]] if summary else next(iter(leaders), None)
    evaluation = summary and summary["best"]["evaluation"]
    arms = summary and summary.get("comparison")
    is_public = base.data.source in BUILT_IN_SOURCES
    may_show = show_images or base.evaluate.show_images or is_public
    return {
        "name": base.name,
        # A folder's path may name a person or a machine.
        "source": Path(base.data.source).name,
        "threat": threat_of(evaluation)
        if evaluation
        else threat(base.evaluate.norm, base.evaluate.epsilon),
        "provenance": study.provenance,
        "states": {
            state: count
            for state in ("complete", "pruned", "failed", "running")
            if (count := sum(trial.state == state for trial in trials))
        },
        "best": best,
        "best_settings": best and best.settings(space),
        "params": best and params_of(best, space),
        "evaluation": evaluation,
        "warnings": evaluation["warnings"] if evaluation else [],
        "figures": evaluation and judgement.figures(evaluation),
        "differences": summary and judgement.differences(summary),
        "ordinary": summary and judgement.ordinary_note(summary),
        "min_clean": base.search.min_clean,
        "notes": _notes(study, best, summary),
        "comparison": arms and (comparison.cells(arms), comparison.caption(arms)),
        "legend": trials_legend(space, evaluation),
        "finalist_attack": finalist_attack(space),
        "columns": param_labels(space),
        "rows": [trial_row(trial, space) for trial in ranked],
        "plots": best and _plots(study, scored, best, evaluation),
        "layers": best and _layers(study, best, arms),
        "examples": evaluation and may_show and _png(study.path / "evaluation" / "examples.png"),
        "may_show_images": may_show,
    }


def _notes(study: StudyFolder, best: Trial | None, summary: dict[str, Any] | None) -> list[str]:
    notes = [extra_data_note(study.provenance["data"]["images"].get("extra"))]
    if summary and (later := len(study.journal.trials) - sum(summary["trials"].values())):
        notes.append(f"The winner was chosen before the last {later:,} of the trials began.")
    if best:
        notes += [
            "It predicts one class, so it cannot win. More epochs may help." * best.best.collapsed
        ]
        notes += [robustness_collapse(best.history)]
        notes += analysis.edge_notes(study.space.variants[best.arm], best)
    return [note for note in notes if note]


def _plots(
    study: StudyFolder, scored: list[Trial], best: Trial, evaluation: dict[str, Any] | None
) -> dict[str, Any]:
    space = study.space
    searched = dict.fromkeys(key for trial in scored for key in trial.point)
    ended = [trial for trial in scored if trial.arm == best.arm and trial.state != "running"]
    shares = analysis.importances(space.variants[best.arm], ended)
    return {
        "settings": {key: plots.against_setting(key, space, scored, best) for key in searched},
        "importance": shares and plots.importance(shares),
        "all_curves": plots.all_curves(scored, best),
        "accuracies": plots.accuracies(best),
        "terms": plots.bound_terms(best),
        "front": plots.clean_against_robust(scored, best),
        "curve": evaluation and plots.robustness_curve(evaluation),
    }


def _layers(
    study: StudyFolder, best: Trial, arms: dict[str, Any] | None
) -> dict[str, dict[str, list[float]]]:
    """Each layer's last TrH, for the winner of each arm."""
    numbers = [row["trial"] for row in arms["arms"] if "trial" in row] if arms else [best.number]
    table: dict[str, dict[str, list[float]]] = {}
    for trial in (study.journal.trials[number] for number in numbers):
        for layer, estimate in trial.history[-1].layer_trh.items():
            table.setdefault(layer, {})[trial.arm or f"trial {trial.number}"] = estimate
    return table


def _png(path: Path) -> str | None:
    if not path.exists():
        return None
    return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
