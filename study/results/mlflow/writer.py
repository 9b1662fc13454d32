"""Writes to a study's runs only what MLflow does not hold yet."""

import math
import time
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "failed": "FAILED",
    # MLflow has no closer status for these two. The tag `state` tells them apart.
    "pruned": "KILLED",
    "interrupted": "KILLED",
}
_MOST_METRICS_IN_A_CALL = 800


@dataclass
class Known:
    """What MLflow is known to hold of one run."""

    id: str
    status: str
    tags: dict[str, str]


class Writer:
    def __init__(self, client: MlflowClient, experiment: str, study_id: str) -> None:
        self.client, self.experiment, self.study_id = client, experiment, study_id
        self.known = {
            run.data.tags.get("trial", "study"): Known(
                run.info.run_id, run.info.status, run.data.tags
            )
            for run in self._existing()
        }

    def _existing(self) -> list[Run]:
        runs: list[Run] = []
        query, token = f"tags.study_id = '{self.study_id}'", None
        while True:
            page = self.client.search_runs([self.experiment], query, page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    def voided(self, run: Known, prefix: str) -> dict[str, float]:
        """MLflow cannot delete a metric. NaN keeps an earlier result's from passing for today's."""
        logged = self.client.get_run(run.id).data.metrics
        return {key: math.nan for key in logged if key.startswith(prefix)}

    def run(self, key: str, name: str, tags: dict[str, str], started: float) -> Known:
        if key not in self.known:
            tags = tags | {"study_id": self.study_id}
            run = self.client.create_run(self.experiment, millis(started), tags, name)
            self.known[key] = Known(run.info.run_id, run.info.status, tags)
        return self.known[key]

    def write(
        self, run: Known, tags: dict[str, str], metrics: list[Metric], params: dict[str, Any]
    ) -> None:
        """The tags go last, since they say how far the run has been written."""
        while len(metrics) > _MOST_METRICS_IN_A_CALL:
            self.client.log_batch(run.id, metrics[:_MOST_METRICS_IN_A_CALL])
            metrics = metrics[_MOST_METRICS_IN_A_CALL:]
        changed = [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value]
        if metrics or params or changed:
            logged = self.client.get_run(run.id).data.params if params else {}
            new = [Param(key, str(value)) for key, value in params.items() if key not in logged]
            self.client.log_batch(run.id, metrics, new, changed)
            run.tags = run.tags | tags

    def set_status(self, run: Known, state: str, ended: float | None) -> None:
        if (status := STATUSES[state]) == run.status:
            return
        if state == "running":
            self.client.update_run(run.id, status)
        else:
            self.client.set_terminated(run.id, status, millis(ended or time.time()))
        run.status = status


def millis(seconds: float) -> int:
    return round(seconds * 1000)
