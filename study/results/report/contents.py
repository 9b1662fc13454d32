"""Gathers what a study's report shows."""

import json
from contextlib import suppress
from typing import Any

from study.results import comparison, conclusions, judgement
from study.results.methods import cut_to, methods_paragraph, model_phrase, starting_weights
from study.results.report import analysis, plots
from study.results.report.template import BAD_FIELD, model_contents, shown_path
from study.results.tables import (
    finalist_attack,
    param_labels,
    params_of,
    ranking,
    remark,
    shown_state,
    trial_row,
    trials_legend,
)
from study.results.wording import extra_data_note
from study.store.folder import StudyFolder
from study.store.trials import Trial, contenders, searched
from study.training.epochs import robustness_collapse


def gather(study: StudyFolder, summary: dict[str, Any] | None, show_images: bool) -> dict[str, Any]:
    space, base = study.space, study.space.base
    trials = study.journal.trials
    ranked = ranking(trials, summary["best"]["trial"] if summary else None)
    scored = [trial for trial in ranked if trial.history and trial.state != "failed"]
    leaders = contenders(trials, base.search.min_clean) or scored
    best = trials[summary["best"]["trial"]] if summary else next(iter(leaders), None)
    evaluation = summary["best"]["evaluation"] if summary else None
    arms = summary and summary.get("comparison")
    title, examples = f"trial {best.number}" if best else "", study.path / "evaluation/examples.png"
    of_search = {
        "states": {
            state: count
            for state in ("complete", "pruned", "failed", "running")
            if (count := sum(trial.state == state for trial in trials))
        },
        "selection": best and conclusions.selection(study, best),
        "differences": summary and judgement.differences(summary),
        "ordinary": summary and judgement.ordinary_note(summary),
        "comparison": arms and (comparison.cells(arms), comparison.caption(arms)),
        "legend": trials_legend(space, evaluation),
        "finalist_attack": finalist_attack(space),
        "columns": param_labels(space),
        "rows": [
            trial_row(t, space) | {"remark": remark(t), "shown": shown_state(t)} for t in ranked
        ],
        "plots": best and _plots(study, scored, best),
    }
    return model_contents(base.flat(), best, title, evaluation, examples, show_images) | {
        "study": of_search,
        **_description(study, best, summary),
        "folder": shown_path(study.path),
        "data": study.provenance["data"],
        "versions": study.provenance["versions"],
        "params": best and params_of(best, space),
        "notes": _notes(study, best, summary),
        "layers": best and _layers(study, best, arms),
        "conclusion": best and conclusions.conclusion(study, best, summary),
        "steps": conclusions.next_steps(study, summary, shown_path(study.path)),
    }


def _description(
    study: StudyFolder, best: Trial | None, summary: dict[str, Any] | None
) -> dict[str, str]:
    """Only a saved model records the sizes that the settings left open."""
    if not best:
        return {"model": "", "methods": ""}
    with suppress(OSError, *BAD_FIELD):
        card = json.loads((study.path / "best/model.json").read_bytes())  # read_card needs torch.
        if summary and card["validation"]["seconds"] == best.best.seconds:
            tuning = conclusions.tuning_sentences(study, best, summary)
            methods = methods_paragraph(card, summary["best"]["evaluation"], tuning)
            return {"model": model_phrase(card), "methods": methods}
    model = best.settings(study.space).model
    parts = [
        model.name,
        model.depth and cut_to(model.depth),
        model.image_size and f"at {model.image_size}×{model.image_size} pixels",
        starting_weights(model.weights, model.pretrained),
    ]
    return {"model": ", ".join(str(part) for part in parts if part), "methods": ""}


def _notes(study: StudyFolder, best: Trial | None, summary: dict[str, Any] | None) -> list[str]:
    notes = [extra_data_note(study.provenance["data"]["images"].get("extra"))]
    if summary and (later := len(study.journal.trials) - sum(summary["trials"].values())):
        notes.append(f"The winner was chosen before the last {later:,} of the trials began.")
    if best:
        notes += [
            "It predicts one class, so it cannot win. More epochs may help." * best.best.collapsed
        ]
        notes += [robustness_collapse(best.history)]
    return [note for note in notes if note]


def _plots(study: StudyFolder, scored: list[Trial], best: Trial) -> dict[str, Any]:
    space = study.space
    keys = dict.fromkeys(key for trial in scored for key in trial.point)
    # A final training is better for its epochs, and not for its settings.
    alike = [trial for trial in searched(scored) if trial.arm == best.arm]
    shares = analysis.importances(space.variants[best.arm], [t for t in alike if t.ended])
    return {
        "settings": {key: plots.against_setting(key, space, scored, best) for key in keys},
        "importance": shares and plots.importance(shares),
        "all_curves": plots.all_curves(scored, best),
        "front": plots.clean_against_robust(scored, best),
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
