"""The experiment's saved view and description. MLflow's UI shows no setting or score unasked."""

import hashlib
import json
import time
from typing import Any

from study.results.mlflow.result import download_link
from study.results.mlflow.trial import DESCRIPTION, numeric_keys
from study.results.tables import param_labels
from study.settings.space import label
from study.store.folder import StudyFolder

SCORES = ("best_val_robust", "best_val_clean")
_OUR_DESCRIPTION = "description_sha256"


def page(experiment: str, folder: StudyFolder) -> str:
    """From the UI's root. Without the workflow, it would open its pages for language models."""
    query = f"workflowType=machine_learning&viewStateShareKey={folder.id}"
    return f"/#/experiments/{experiment}/runs?{query}"


def run_link(text: str, experiment: str, run: str) -> str:
    return f"[{text}](./#/experiments/{experiment}/runs/{run})"


def view_tags(folder: StudyFolder, parent_run: str, has_winner: bool) -> dict[str, str]:
    numbers = {label(key): is_log for key, is_log in numeric_keys(folder.space).items()}
    texts = [name for name in param_labels(folder.space) if name not in numbers]
    axes = [f"{'log10_' * is_log}{name}" for name, is_log in numbers.items()]
    metrics = [*SCORES, *numbers]
    if has_winner:
        metrics = ["test_robust", *metrics, "test_robust_low", "test_robust_high", "rank"]
    columns = [f"metrics.`{name}`" for name in metrics] + [f"params.`{name}`" for name in texts]
    card = {"isGenerated": False, "deleted": False, "metricSectionId": "search", "uuid": "parallel"}
    chart = {"type": "PARALLEL", "selectedParams": texts, "selectedMetrics": [*axes, SCORES[0]]}
    state = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{parent_run}'",
        "orderByKey": f"metrics.`{'rank' if has_winner else SCORES[0]}`",
        "orderByAsc": has_winner,
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": dict.fromkeys(columns, 130),
        "isAccordionReordered": True,  # Keeps the section below at the top.
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [{"uuid": "search", "name": "Search", "display": True, "columns": 1}],
        "compareRunCharts": [card | chart],
    }
    view = {"name": "Trials", "createdAt": round(1000 * time.time()), "state": json.dumps(state)}
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{folder.id}": json.dumps(view),
    }


def description_tags(
    present: dict[str, str], summary: dict[str, Any], experiment: str, parent_run: str
) -> dict[str, str]:
    """For a judged summary. Empty if the `present` tags hold a description of the user's own."""
    if present.get(DESCRIPTION) and _sha256(present[DESCRIPTION]) != present.get(_OUR_DESCRIPTION):
        return {}
    result = summary["best"]["evaluation"]
    low, high = result["robust_interval"]
    text = " ".join(
        [
            *(f"**{warning}**" for warning in result["warnings"]),
            f"The latest winner, trial {summary['best']['trial']}, has {result['robust']:.1%} "
            f"robust accuracy on test (95% interval {low:.1%} to {high:.1%}).",
            f"{run_link('Its result', experiment, parent_run)}. {download_link(parent_run)}.",
        ]
    )
    return {DESCRIPTION: text, _OUR_DESCRIPTION: _sha256(text)}


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
