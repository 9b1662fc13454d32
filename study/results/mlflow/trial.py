"""A trial as a run's name, parameters, numeric settings and description."""

import math
from typing import Any

from study.results.tables import param_keys, params_of, remark
from study.results.wording import brief
from study.settings.ranges import Interval
from study.settings.space import Space, label
from study.store.trials import Trial

DESCRIPTION = "mlflow.note.content"
"""The tag that MLflow shows as a run's or an experiment's description, in Markdown."""


def run_name(trial: Trial, state: str, role: str = "") -> str:
    marks = [role, "final" * (trial.repeats is not None)]
    marks.append(state * (state not in ("running", "complete")))
    name = f"trial {trial.number} {trial.arm}".strip()
    return f"{name} ({', '.join(filter(None, marks))})" if any(marks) else name


def trial_params(trial: Trial, space: Space) -> dict[str, Any]:
    fixed = space.variants[trial.arm].fixed | trial.changes
    shown, hidden = (
        ("seed", "data.", "model.", "train.", "evaluate."),
        ("seeds", *param_keys(space)),
    )
    params = {key: v for key, v in fixed.items() if key.startswith(shown) and key not in hidden}
    return params | params_of(trial, space)


def numeric_keys(space: Space) -> dict[str, bool]:
    """The settings that are a number in every trial, and whether each is on a log scale."""
    keys = {}
    for key in param_keys(space):
        options = [arm.ranges.get(key) for arm in space.variants.values()]
        values = [
            value
            for arm, own in zip(space.variants.values(), options, strict=True)
            for value in (own.extremes if own else [arm.fixed[key]])
        ]
        if all(type(value) in (int, float) for value in values):
            keys[key] = all(isinstance(own, Interval) and own.log for own in options)
    return keys


def setting_metrics(trial: Trial, space: Space) -> dict[str, float]:
    """MLflow keeps parameters as text, so they sort as text. And its charts have no log axis."""
    params, metrics = params_of(trial, space), {}
    for key, is_log in numeric_keys(space).items():
        if type(value := params[label(key)]) in (int, float):
            metrics[label(key)] = float(brief(value))  # Or a narrow column hides the exponent.
            if is_log and value > 0:
                metrics[f"log10_{label(key)}"] = math.log10(value)
    return metrics


def trial_description(trial: Trial) -> str:
    # An error may quote a user's text, which stays text in an indented block.
    return "    " * bool(trial.error) + " ".join(remark(trial).split())
