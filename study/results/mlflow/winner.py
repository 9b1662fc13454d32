"""Logs the winner as an MLflow model: its folder with a copy of this package, and no pickle."""

import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric

import study
from study.models.folder import read_card
from study.results import mlflow_model
from study.results.mlflow.archive import shareable_copy

_NEEDED_TO_LOAD = ("numpy", "pillow", "pydantic", "safetensors", "scipy", "timm", "torch")


def log_winner(
    client: MlflowClient,
    experiment: str,
    run: str,
    folder: Path,
    weights: str,
    params: dict[str, Any],
    scores: list[str],
) -> None:
    """Safe to repeat: the same weights are logged once, and a broken upload is finished.

    `scores` names the metrics of the run that are the model's.
    """
    tags = {"weights_sha256": weights, "study_run": run}
    query = " AND ".join(f"tags.{key} = '{value}'" for key, value in tags.items())
    found = client.search_logged_models([experiment], query)
    model = found[0] if found else client.create_logged_model(experiment, "winner", run, tags)
    if model.status != "READY":
        with tempfile.TemporaryDirectory() as scratch:
            _save(folder, Path(scratch), model.model_id, run)
            client.log_model_artifacts(model.model_id, f"{scratch}/model")
        client.finalize_logged_model(model.model_id, "READY")
    if not model.params:
        client.log_model_params(model.model_id, {key: str(value) for key, value in params.items()})
    # The run's own latest points, which MLflow then ties to the model without adding them again.
    points = [max(client.get_metric_history(run, key), key=lambda m: m.step) for key in scores]
    tied = [Metric(m.key, m.value, m.timestamp, m.step, model.model_id) for m in points]
    client.log_batch(run, tied)
    outputs = client.get_run(run).outputs
    if not outputs or model.model_id not in [each.model_id for each in outputs.model_outputs]:
        client.log_outputs(run, [LoggedModelOutput(model.model_id, 0)])


def _save(folder: Path, scratch: Path, model_id: str, run: str) -> None:
    from mlflow import pyfunc  # Slow to import, and only a winner needs it.
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    card, kind = read_card(folder), np.dtype(np.float32)
    size, classes = card["architecture"]["image_size"], card["classes"]
    shareable_copy(folder, scratch / "best")
    warnings.filterwarnings("ignore", ".*input example was not provided")
    pyfunc.save_model(
        scratch / "model",
        loader_module=mlflow_model.__name__,
        data_path=str(scratch / "best"),
        # Naming `study` as a requirement would fetch someone else's package from PyPI.
        code_paths=[str(Path(study.__file__).parent)],
        pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in _NEEDED_TO_LOAD],
        mlflow_model=Model(run_id=run, model_id=model_id),
        signature=ModelSignature(
            Schema([TensorSpec(kind, (-1, 3, size, size))]),
            Schema([TensorSpec(kind, (-1, len(classes)))]),
        ),
        metadata={"classes": classes},
    )
