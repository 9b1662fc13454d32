"""Studies from Python."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from study.command import study_launch
from study.results.tables import trial_columns, trial_row
from study.store.folder import read_study


def run_study(
    space: str | Path | None = None,
    data: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
) -> dict[str, Any]:
    """Start or resume a study as `python -m study.run` does, and return its summary.

    `settings` overrides the space by dotted keys, such as `{"search.trials": 4}`. The summary is
    what summary.json holds, with the study's `folder`. Bad input raises `ValueError`.
    """
    overrides = [
        f"{key}={value if isinstance(value, str | Path) else json.dumps(value, default=float)}"
        for key, value in (settings or {}).items()
    ]
    launch = study_launch(space, overrides, None if data is None else str(data), output)
    from study.pipeline import stages  # It brings in Ray, which reading results does not need.

    return stages.run_study(launch) | {"folder": launch.folder}


def load_trials(folder: str | Path) -> pd.DataFrame:
    """The columns of trials.csv, with a row for every trial, those that are running too."""
    study = read_study(Path(folder))
    rows = [trial_row(trial, study.space) for trial in study.journal.trials]
    return pd.DataFrame(rows, columns=trial_columns(study.space))
