"""Trials as rows."""

from typing import Any

from study.results.spreadsheet import write_csv
from study.settings.space import Space, label
from study.store.folder import StudyFolder
from study.store.trials import Trial

_ALWAYS_SHOWN = ("train.gamma", "train.epsilon", "train.sigma")
_OF_BEST_EPOCH = ("val_clean", "val_robust", "trh")
_EXTRAS = ("best_epoch", "val_clean_plain", "val_robust_plain", "collapsed", "val_apgd", "error")


def param_keys(space: Space) -> list[str]:
    return list(dict.fromkeys([*_ALWAYS_SHOWN, *space.ranges]))


def params_of(trial: Trial, space: Space) -> dict[str, Any]:
    values = space.fixed | trial.point
    return {label(key): values[key] for key in param_keys(space)}


def trial_row(trial: Trial, space: Space) -> dict[str, Any]:
    row = {"trial": trial.number, "state": trial.state, **params_of(trial, space)}
    row |= {"epochs": len(trial.history), "seconds": round(trial.seconds, 3)}
    if trial.history and trial.state != "failed":
        best = vars(trial.best) | {"best_epoch": trial.best.epoch}
        row |= {key: best[key] for key in (*_OF_BEST_EPOCH, *_EXTRAS) if key in best}
    return row | {"val_apgd": trial.rescored, "error": trial.error}


def write_trials(folder: StudyFolder) -> None:
    params = map(label, param_keys(folder.space))
    columns = ["trial", "state", *params, "epochs", *_OF_BEST_EPOCH, "seconds", *_EXTRAS]
    ended = (trial for trial in folder.record.trials if trial.state != "running")
    write_csv(folder.path / "trials.csv", columns, (trial_row(t, folder.space) for t in ended))
