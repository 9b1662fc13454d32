"""Brings MLflow's runs up to date with the study folder, from whatever state they are in."""

import hashlib
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric

from study.results.conclusions import selection
from study.results.judgement import judged_summary
from study.results.mlflow import result, view
from study.results.mlflow.archive import ARCHIVE, log_archive
from study.results.mlflow.experiment import open_experiment
from study.results.mlflow.trial import (
    DESCRIPTION,
    run_name,
    setting_metrics,
    trial_description,
    trial_params,
)
from study.results.mlflow.winner import log_winner
from study.results.mlflow.writer import Known, Writer, millis
from study.results.tables import ranking, trial_row
from study.store.folder import StudyFolder
from study.store.trials import Trial

_REPLACED = "This trial won until the study went on. The parent run has the present winner."
_ARTIFACTS = (
    *("report.html", "summary.json", "trials.csv", "evaluation/evaluation.json"),
    *("comparison.csv", "comparison.md", "comparison.tex"),
)


class Runs:
    """Make a new one after any error: a call that timed out may still have taken effect."""

    def __init__(self, uri: str, folder: StudyFolder) -> None:
        self.client, self.folder, self.space = MlflowClient(uri), folder, folder.space
        name = self.space.base.name
        self.experiment = open_experiment(self.client, name)
        self.writer = Writer(self.client, self.experiment, folder.id)
        self.page = view.page(self.experiment, folder)
        self._synced: dict[int, tuple[Trial, str]] = {}
        self.parent = self.writer.run("study", name, {}, time.time())

    def sync(self, trials: list[Trial], summary: dict[str, Any] | None, state: str) -> None:
        """`state` is the study's own. A trial runs only for as long as the study does."""
        for trial in trials:
            shown = "interrupted" if trial.state == "running" != state else trial.state
            if self._synced.get(trial.number) != (trial, shown):
                self._sync_trial(trial, shown)
                self._synced[trial.number] = trial, shown
        if summary:
            self._sync_result(summary, trials)
        # Tags, since these may change between launches, and MLflow's parameters may not.
        versions, data = (self.folder.provenance[key] for key in ("versions", "data"))
        tags = {"state": state} | {f"version.{name}": text for name, text in versions.items()}
        tags |= {f"data_sha256.{split}": digest for split, digest in data["sha256"].items()}
        self.writer.write(self.parent, tags, [], {})
        self.writer.set_status(self.parent, state, None)

    def uploads(self, summary: dict[str, Any] | None) -> dict[str, Callable[[], object]]:
        """All but the scores and states, by name. Each is safe to repeat, or to leave out."""
        client, run, path = self.client, self.parent.id, self.folder.path
        uploads: dict[str, Callable[[], object]] = {
            "the saved view": partial(self._save_view, summary),
            "settings.json": partial(client.log_dict, run, self.space.resolved(), "settings.json"),
        }
        if summary:
            for name in _ARTIFACTS:
                if (path / name).exists():
                    uploads[name] = partial(client.log_artifact, run, str(path / name))
            best, scores = summary["best"], list(result.winner_metrics(judged_summary(summary)))
            params = trial_params(self.folder.journal.trials[best["trial"]], self.space)
            model = path / "best", best["evaluation"]["weights_sha256"], params, scores
            uploads["the model"] = partial(log_winner, client, self.experiment, run, *model)
            uploads[ARCHIVE] = partial(log_archive, client, run, path)
        return uploads

    def _save_view(self, summary: dict[str, Any] | None) -> None:
        tags = view.view_tags(self.folder, self.parent.id, has_winner=bool(summary))
        if summary:
            present = self.client.get_experiment(self.experiment).tags
            tags |= view.description_tags(
                present, judged_summary(summary), self.experiment, self.parent.id
            )
        for key, value in tags.items():
            self.client.set_experiment_tag(self.experiment, key, value)

    def _sync_trial(self, trial: Trial, state: str) -> None:
        links = {"trial": str(trial.number), "mlflow.parentRunId": self.parent.id}
        run = self.writer.run(str(trial.number), run_name(trial, state), links, trial.started)
        params = {} if "state" in run.tags else trial_params(trial, self.space)
        settings = {} if "numeric" in run.tags else setting_metrics(trial, self.space)
        metrics = [Metric(key, v, millis(trial.started), 0) for key, v in settings.items()]
        for epoch in trial.history[int(run.tags.get("epochs", 0)) :]:
            # A time that follows from the record, so MLflow drops a point that is sent twice.
            at = millis(trial.started + sum(e.seconds for e in trial.history[: epoch.epoch]))
            metrics += [Metric(key, v, at, epoch.epoch) for key, v in epoch.metrics().items()]
        if trial.ended and run.tags.get("state") != state and state != "failed":
            row = trial_row(trial, self.space)
            scores = {"best_epoch": row["best_epoch"]}
            scores |= {f"best_{key}": row[key] for key in ("val_clean", "val_robust")}
            metrics += [Metric(k, v, millis(trial.ended), 0) for k, v in scores.items()]
        tags = {"state": state, "epochs": str(len(trial.history)), "numeric": "true"}
        tags["mlflow.runName"] = run_name(trial, state, run.tags.get("role", ""))
        # Only once, since the user may edit it.
        if trial.ended and DESCRIPTION not in run.tags and (text := trial_description(trial)):
            tags[DESCRIPTION] = text
        if trial.error:
            tags["error"] = trial.error
        if trial.rescored is not None and "rescored" not in run.tags:
            metrics.append(Metric("val_apgd", trial.rescored, millis(trial.started), 0))
            tags["rescored"] = "true"
        self.writer.write(run, tags, metrics, params)
        self.writer.set_status(run, state, trial.ended)

    def _sync_result(self, summary: dict[str, Any], trials: list[Trial]) -> None:
        digest = hashlib.sha256(json.dumps(summary).encode()).hexdigest()
        summary = judged_summary(summary)
        tags = result.result_tags(summary) | {"summary_sha256": digest}
        # Not by the description, which the user may have edited.
        if tags.items() <= self.parent.tags.items():
            return
        # A study that is extended or scored again gets its new result at the next step.
        step = int(self.parent.tags.get("results", 0))
        at = millis(max((trial.ended or 0 for trial in trials), default=0))

        def write(run: Known, tags: dict[str, str], scores: dict[str, float]) -> None:
            self.writer.write(
                run, tags, [Metric(key, v, at, step) for key, v in scores.items()], {}
            )

        winner = trials[summary["best"]["trial"]]
        link = view.run_link(f"trial {winner.number}", self.experiment, self._of(winner).id)
        sentence = f"The winner is {link}, {selection(self.folder, winner)}."
        text = {DESCRIPTION: result.result_description(summary, sentence, self.parent.id)}
        for rank, trial in enumerate(ranking(trials, winner.number), 1):
            run, scores = self._of(trial), {"rank": float(rank)}
            role, marks = run.tags.get("role"), {}
            if trial is winner:
                role = "unconfirmed winner" if summary.get("unconfirmed") else "winner"
                scores |= self.writer.voided(run, "test_") | result.winner_metrics(summary)
                marks = text
            elif role in ("winner", "unconfirmed winner"):
                role, marks = "earlier winner", {DESCRIPTION: _REPLACED}
                scores |= self.writer.voided(run, "test_")
            if role:
                marks = marks | {"role": role, "mlflow.runName": run_name(trial, trial.state, role)}
            write(run, marks, scores)
        scores = self.writer.voided(self.parent, "") | result.result_metrics(summary)
        write(self.parent, tags | text | {"results": str(step + 1)}, scores)

    def _of(self, trial: Trial) -> Known:
        return self.writer.known[str(trial.number)]
