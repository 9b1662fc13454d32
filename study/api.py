"""The commands from Python. Each call imports only what it needs: training needs no Optuna."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.command import output_folder, study_launch
from study.pipeline.scoring_options import ScoringOptions
from study.pipeline.training_request import training_space

if TYPE_CHECKING:
    import pandas as pd
    from torch.utils.data import Dataset

    Data = str | Path | Dataset[Any] | Mapping[str, Dataset[Any]] | None


def run_study(
    space: str | Path | None = None,
    data: "Data" = None,
    settings: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
) -> dict[str, Any]:
    """Start or resume a study as `python -m study.run` does, and return its summary.

    `data` may be a torch `Dataset`, or a dict of them by split.
    `settings` overrides the space by dotted keys, such as `{"search.trials": 4}`. The summary is
    what summary.json holds, with the study's `folder`. Bad input raises `ValueError`.
    """
    launch = study_launch(space, _overrides(settings), _source(data), output)
    from study.pipeline import stages  # It brings in Ray, which reading results does not need.

    return stages.run_study(launch) | {"folder": launch.folder}


def load_trials(folder: str | Path) -> "pd.DataFrame":
    """The columns of trials.csv, with a row for every trial, those that are running too."""
    import pandas as pd

    from study.results.tables import trial_columns, trial_row
    from study.store.folder import read_study

    study = read_study(Path(folder))
    rows = [trial_row(trial, study.space) for trial in study.journal.trials]
    return pd.DataFrame(rows, columns=trial_columns(study.space))


def train_model(
    from_dir: str | Path | None = None,
    *,
    output: str | Path,
    space: str | Path | None = None,
    data: "Data" = None,
    settings: Mapping[str, Any] | None = None,
    fine_tune: bool = False,
) -> Path:
    """Train one setting as `python -m study.train` does, and return the model folder.

    The settings are those of `from_dir`, a study or a model folder, or else those of `space`.
    """
    from study.pipeline.single_training import train_one

    folder, overrides = output_folder(output), _overrides(settings)
    train_one(training_space(space, from_dir, overrides, _source(data), fine_tune, folder), folder)
    return folder


def compare_models(
    model_dirs: Iterable[str | Path],
    data: "Data" = None,
    output: str | Path = "comparison",
    *,
    epsilon: float | str | Sequence[float | str] | None = None,
    input_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Compare models as `python -m study.compare` does, and return the rows of comparison.csv.

    `options` are `norm`, `preset`, `limit`, `seed`, `batch_size`, `workers` and `data_root`.
    """
    import pandas as pd

    from study.pipeline.model_comparison import compare
    from study.results.model_comparison import flat_rows

    paths = [model_dirs] if isinstance(model_dirs, str | Path) else list(model_dirs)
    radii: Any = [epsilon] if isinstance(epsilon, int | float | str) else epsilon
    scoring = ScoringOptions(_source(data), set=_overrides(settings), epsilon=radii, **options)
    return pd.DataFrame(flat_rows(compare(paths, scoring, input_size, output_folder(output))))


def _overrides(settings: Mapping[str, Any] | None) -> list[str]:
    return [
        f"{key}={value if isinstance(value, str | Path) else json.dumps(value, default=float)}"
        for key, value in (settings or {}).items()
    ]


def _source(data: "Data") -> str | None:
    if data is None or isinstance(data, str | os.PathLike):
        return data if data is None else os.fspath(data)
    from study.data.from_torch import save_dataset

    return str(save_dataset(data))
