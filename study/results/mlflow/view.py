"""A saved view for MLflow's UI, which otherwise shows no setting or score until asked to."""

import json
import time

from study.results.tables import param_labels
from study.store.folder import StudyFolder

SCORES = ("best_val_robust", "best_val_clean")


def page(experiment: str, folder: StudyFolder) -> str:
    """From the UI's root. Without the workflow, it would open its pages for language models."""
    query = f"workflowType=machine_learning&viewStateShareKey={folder.id}"
    return f"/#/experiments/{experiment}/runs?{query}"


def experiment_tags(folder: StudyFolder, parent_run: str) -> dict[str, str]:
    params = param_labels(folder.space)
    card = {"isGenerated": False, "deleted": False, "metricSectionId": "search", "uuid": "parallel"}
    state = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{parent_run}'",
        "orderByKey": f"metrics.`{SCORES[0]}`",
        "orderByAsc": False,
        "selectedColumns": [f"metrics.`{name}`" for name in SCORES]
        + [f"params.`{name}`" for name in params],
        "isAccordionReordered": True,  # Keeps the section below at the top.
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [{"uuid": "search", "name": "Search", "display": True, "columns": 1}],
        "compareRunCharts": [
            card | {"type": "PARALLEL", "selectedParams": params, "selectedMetrics": SCORES[:1]}
        ],
    }
    view = {"name": "Trials", "createdAt": round(1000 * time.time()), "state": json.dumps(state)}
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{folder.id}": json.dumps(view),
    }
