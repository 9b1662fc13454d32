"""A study in the terminal: each trial as it ends, and the ranking at the end."""

from typing import Any

from rich import box
from rich.table import Table

from study.results.console import console, say
from study.results.evaluation_files import show_evaluation
from study.results.tables import param_keys, params_of
from study.settings.space import Space, label
from study.store.folder import StudyFolder
from study.store.trials import Trial, front

MOST_ROWS = 20


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _listed(params: dict[str, Any]) -> str:
    return " ".join(f"{name}={_brief(value)}" for name, value in params.items())


def show_search_plan(folder: StudyFolder, grid_size: int) -> None:
    search, trials = folder.space.base.search, folder.record.trials
    sampler = f"grid of {grid_size} points" if search.sampler == "grid" else search.sampler
    keys = ", ".join(map(label, folder.space.ranges)) or "nothing (one fixed setting)"
    hours = f" or {search.hours:g} hours" if search.hours else ""
    say(f"Search      {keys}; {sampler}; up to {search.trials} trials{hours}")
    ended = sum(trial.state != "running" for trial in trials)
    resumed = f", resumed: {ended} trials ended, {len(trials) - ended} under way" if trials else ""
    say(f"Folder      {folder.path}{resumed}")


def show_trial(trial: Trial, space: Space) -> None:
    if trial.state == "failed":
        result = trial.error
    else:
        result = f"clean {trial.best.val_clean:6.1%}  robust {trial.best.val_robust:6.1%}"
        result += "  collapsed" * trial.best.collapsed
    say(f"Trial {trial.number:>3} {trial.state:<9} {result}  {_listed(params_of(trial, space))}")


def show_result(folder: StudyFolder, summary: dict[str, Any]) -> None:
    best, trials = summary["best"], folder.record.trials

    def rank(trial: Trial) -> tuple[Any, ...]:
        fit = trial.state == "complete" and not trial.best.collapsed
        won = trial.number == best["trial"]
        return won, fit, trial.rescored or 0, trial.best.val_robust

    ranked = sorted((t for t in trials if t.state != "failed"), key=rank, reverse=True)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    params = map(label, param_keys(folder.space))
    for column in ("trial", "state", *params, "epochs", "clean", "robust", "APGD"):
        table.add_column(column, justify="right", overflow="fold")
    for trial in ranked[:MOST_ROWS]:
        table.add_row(
            str(trial.number),
            "collapsed" if trial.best.collapsed else trial.state,
            *map(_brief, params_of(trial, folder.space).values()),
            str(len(trial.history)),
            f"{trial.best.val_clean:.1%}",
            f"{trial.best.val_robust:.1%}",
            "" if trial.rescored is None else f"{trial.rescored:.1%}",
        )
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items())
    say(f"\nTrials by validation accuracy, as the mean of the classes ({counts}):")
    console.print(table)
    say("robust: under the search's quick attack. APGD: the finalists, under a stronger one.")
    points = (
        f"trial {t.number} ({t.best.val_clean:.1%} / {t.best.val_robust:.1%})"
        for t in front(trials)
    )
    say(f"Front of clean / robust: {', '.join(points)}")
    say(f"\nWinner: trial {best['trial']}, {_listed(best['params'])}")
    show_evaluation(best["evaluation"])
    say(f"Model: {folder.path / 'best'}")
