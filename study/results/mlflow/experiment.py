"""Finds or makes a study's experiment."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from study.errors import StudyError
from study.files import file_name

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def open_experiment(client: MlflowClient, name: str) -> str:
    """Returns its id."""
    if not client.get_experiment_by_name(name):
        # With no server, MLflow would use ./mlruns too, but misread a `%` in the folder's path.
        local = Path("mlruns", file_name(name)).resolve().as_uri()
        try:
            client.create_experiment(
                name, local if client.tracking_uri.startswith(_DATABASES) else None
            )
        except MlflowException as error:
            if (
                error.error_code != "RESOURCE_ALREADY_EXISTS"
            ):  # Another study may have just made it.
                raise
    experiment = client.get_experiment_by_name(name)
    assert experiment
    if experiment.lifecycle_stage == "deleted":
        raise StudyError(
            f"The MLflow experiment {name!r} was deleted, so this study is not logged. Restore it "
            f"with `mlflow experiments restore --experiment-id {experiment.experiment_id}`, or "
            "rename the study with --set name=NEW and the same --output."
        )
    return experiment.experiment_id
