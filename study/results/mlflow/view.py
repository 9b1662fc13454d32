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
_OF_THE_RESULT = ("rank", "test_robust", "test_robust_low", "test_robust_high")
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
    metrics = [*_OF_THE_RESULT * has_winner, *SCORES, *numbers]
    card = {"isGenerated": False, "deleted": False, "metricSectionId": "search", "uuid": "parallel"}
    chart = {"type": "PARALLEL", "selectedParams": texts, "selectedMetrics": [*axes, SCORES[0]]}
    state = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{parent_run}'",
        "orderByKey": f"metrics.`{metrics[0]}`",
        "orderByAsc": has_winner,
        "selectedColumns": [f"metrics.`{name}`" for name in metrics]
        + [f"params.`{name}`" for name in texts],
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
    """None if the experiment's `present` tags hold a description of the user's own."""
    if present.get(DESCRIPTION) and _sha256(present[DESCRIPTION]) != present.get(_OUR_DESCRIPTION):
        return {}
    result = run_link("its result", experiment, parent_run)
    text = (
        f"The latest study's winner is trial {summary['best']['trial']}: see {result}. "
        f"{download_link(parent_run)}."
    )
    return {DESCRIPTION: text, _OUR_DESCRIPTION: _sha256(text)}


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
