"""Writes the report of a model folder. It needs no Optuna, like `study.train` itself."""

import json
from pathlib import Path
from typing import Any

from study.errors import InputError, cause
from study.models.folder import read_card
from study.models.outputs import CARD, EXAMPLES, RESULT, is_ours
from study.results import advice
from study.results.judgement import judged
from study.results.methods import methods_paragraph, model_phrase
from study.results.report.template import (
    BAD_FIELD,
    check_report_path,
    model_contents,
    shown_path,
    write_page,
)
from study.results.wording import extra_data_note
from study.settings.schema import flatten
from study.store.trials import Trial
from study.training.epochs import robustness_collapse

_OTHER_IMAGES = (
    "It was last scored on another set of images than the test split that its training recorded: "
    "a larger or smaller sample, or other data."
)


def write_model_report(folder: Path, show_images: bool = False) -> Path:
    """With the test scores, if the folder has an evaluation."""
    card, path = read_card(folder), check_report_path(folder)
    try:
        write_page(path, _gather(folder, card, show_images))
    except BAD_FIELD as error:
        raise InputError(f"{folder}: {CARD} or {RESULT} is incomplete ({cause(error)}).") from None
    return path


def _gather(folder: Path, card: dict[str, Any], show_images: bool) -> dict[str, Any]:
    flat, typed = flatten(card["settings"]), shown_path(folder)
    result = (
        judged(json.loads((folder / RESULT).read_bytes())) if is_ours(folder / RESULT) else None
    )
    run = Trial(0, "complete", {}, flat["search.min_clean"], 0, history=advice.history_of(card))
    own_test = card["data"]["sha256"].get("test")
    notes = [
        "Its training is unfinished: this is the best epoch so far." * ("unfinished" in card),
        "It has collapsed: it predicts one class." * run.best.collapsed,
        _OTHER_IMAGES if result and result["data_sha256"] != own_test else "",
        extra_data_note(card["data"]["images"].get("extra")),
        robustness_collapse(run.history),
    ]
    shown = ("gamma", "epsilon", "sigma", "epochs", "learning_rate")
    return model_contents(flat, run, "the model", result, folder / EXAMPLES, show_images) | {
        "study": None,
        "model": model_phrase(card),
        "folder": typed,
        "data": card["data"],
        "versions": result["versions"] if result else {},
        "params": {name: flat[f"train.{name}"] for name in shown},
        "notes": list(filter(None, notes)),
        "layers": {layer: {"TrH": value} for layer, value in run.history[-1].layer_trh.items()},
        "methods": methods_paragraph(card, result),
        "conclusion": "",
        "steps": advice.for_model(card, result, typed),
    }
