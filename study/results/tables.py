"""Trials as rows."""

from typing import Any

from study.results.spreadsheet import write_csv
from study.results.wording import SETTINGS_LEGEND
from study.settings.space import Space, label
from study.store.folder import StudyFolder
from study.store.trials import Trial
from study.training.epochs import robustness_collapse

_ALWAYS_SHOWN = ("train.gamma", "train.epsilon", "train.sigma")
_OF_BEST_EPOCH = ("val_clean", "val_robust", "trh")
_EXTRAS = (
    *("best_epoch", "val_clean_plain", "val_robust_plain", "collapsed", "beta"),
    *("generalisation_gap", "val_apgd", "error", "warning", "repeats"),
)


def param_keys(space: Space) -> list[str]:
    return list(dict.fromkeys([*_ALWAYS_SHOWN, *space.varied]))


def param_labels(space: Space) -> list[str]:
    return ["arm"] * bool(space.arms) + [label(key) for key in param_keys(space)]


def finalist_attack(space: Space) -> str:
    """The heading of the finalists' scores. Files call them `val_apgd`, whatever the preset."""
    preset = space.base.search.finalist_preset
    return "APGD" if preset == "apgd" else preset


def trials_legend(space: Space, result: dict[str, Any] | None, finalists: bool = True) -> str:
    """The study does not record its classes until there is a `result`."""
    constant = "one over their number"
    if result:  # A sample of the test images may lack some classes, but its matrix does not.
        classes = (result.get("confusion") or {}).get("classes") or result["by_class"]
        constant = f"{1 / len(classes):.1%}"
    stronger = f", and {finalist_attack(space)} is the finalists' score under that stronger attack"
    return (
        "Accuracies are on validation, as the mean of the classes, where the constant answer "
        f"scores {constant}. Robust is under the search's quick attack{stronger * finalists}. "
        f"{SETTINGS_LEGEND}"
    )


def params_of(trial: Trial, space: Space) -> dict[str, Any]:
    values, arm = space.variants[trial.arm].fixed | trial.point | trial.changes, {"arm": trial.arm}
    return (arm if trial.arm else {}) | {label(key): values[key] for key in param_keys(space)}


def trial_row(trial: Trial, space: Space) -> dict[str, Any]:
    row = {"trial": trial.number, "state": trial.state, **params_of(trial, space)}
    row |= {"epochs": len(trial.history), "seconds": round(trial.seconds, 3)}
    if trial.history and trial.state != "failed":
        best = vars(trial.best) | {"best_epoch": trial.best.epoch}
        row |= {key: best[key] for key in (*_OF_BEST_EPOCH, *_EXTRAS) if key in best}
        row["generalisation_gap"] = trial.history[-1].generalisation_gap
    warning = robustness_collapse(trial.history)
    row |= {"val_apgd": trial.rescored, "error": trial.error, "warning": warning}
    return row | {"repeats": trial.repeats}


def shown_state(trial: Trial) -> str:
    if trial.state != "failed" and trial.history and trial.best.collapsed:
        return "collapsed"
    return "final" if trial.state == "complete" and trial.repeats is not None else trial.state


def _why_pruned(trial: Trial) -> str:
    if not (why := trial.pruning):
        return f"Pruned after epoch {len(trial.history)}, being below the trials' median."
    return (
        f"Pruned after epoch {why['epoch']}: its best score, {why['score']:.1%}, was below "
        f"{why['bar']:.1%}, {why['bar_is']}."
    )


def remark(trial: Trial) -> str:
    """What a trial's figures do not say."""
    collapse = robustness_collapse(trial.history)
    remarks = [
        f"Final training of trial {trial.repeats}'s settings, for {trial.final_epochs} epochs."
        * (trial.repeats is not None),
        _why_pruned(trial) if trial.state == "pruned" else None,
        trial.error or (collapse and f"{collapse} Its best, epoch {trial.best.epoch}, is kept."),
    ]
    return " ".join(filter(None, remarks))


def trial_columns(space: Space) -> list[str]:
    return ["trial", "state", *param_labels(space), "epochs", *_OF_BEST_EPOCH, "seconds", *_EXTRAS]


def write_trials(folder: StudyFolder) -> None:
    ended = (trial for trial in folder.journal.trials if trial.state != "running")
    rows = (trial_row(trial, folder.space) for trial in ended)
    write_csv(folder.path / "trials.csv", trial_columns(folder.space), rows)


def ranking(trials: list[Trial], winner: int | None) -> list[Trial]:
    """The winner, the other finalists, the trials that could have won, and then the rest."""

    def rank(trial: Trial) -> tuple[Any, ...]:
        if trial.state == "failed" or not trial.history:
            return ()
        fit = trial.state == "complete" and not trial.best.collapsed
        return trial.number == winner, fit, trial.rescored or 0, trial.best.val_robust

    return sorted(trials, key=rank, reverse=True)
