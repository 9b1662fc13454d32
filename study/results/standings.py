"""A study in the terminal: each trial as it ends, and the ranking at the end."""

from typing import Any

from rich import box
from rich.table import Table

from study.results import advice
from study.results.comparison import markdown
from study.results.conclusions import next_steps, selection
from study.results.console import console, duration, say
from study.results.evaluation_files import show_evaluation
from study.results.judgement import judged_summary, ordinary_sentences
from study.results.tables import (
    finalist_attack,
    param_labels,
    params_of,
    ranking,
    remark,
    shown_state,
    trials_legend,
)
from study.results.wording import brief, listed, plural
from study.settings.space import Space, label
from study.store.folder import StudyFolder
from study.store.trials import Trial, front

MOST_ROWS = 20


def show_search_plan(folder: StudyFolder, grid_size: int) -> None:
    search, trials = folder.space.base.search, folder.journal.trials
    arms, sampler = folder.space.arms, str(search.sampler)
    if sampler == "grid" and not arms:
        sampler = f"grid of {grid_size} points"
    each = " for each arm" * bool(arms)
    keys = ", ".join(map(label, folder.space.varied)) or "nothing (one fixed setting)"
    hours = f" or {duration(3600 * search.hours)}" if search.hours else ""
    say(f"Search      {keys}; {sampler}; up to {plural(search.trials, 'trial')}{each}{hours}")
    if epochs := search.final_epochs:
        length = "for the time that is left" if epochs == "auto" else f"for {epochs} epochs"
        say(f"            The best settings are then trained again {length}, as final trials.")
    if arms:
        seeds = ", ".join(map(str, folder.space.base.seeds))
        say(f"Arms        {', '.join(arms)}; each one's winner is retrained on seeds {seeds}")
    ended = sum(trial.state != "running" for trial in trials)
    resumed = f", resumed: {plural(ended, 'trial')} ended, {len(trials) - ended} under way"
    say(f"Folder      {folder.path}{resumed * bool(trials)}")


def show_trial(trial: Trial, space: Space) -> None:
    if trial.state == "failed":
        result = f"{trial.error} (traceback in study.log)"
    else:
        result = f"clean {trial.best.val_clean:6.1%}  robust {trial.best.val_robust:6.1%}"
        result += "  collapsed" * trial.best.collapsed
    own = {"arm": trial.arm} | {label(key): value for key, value in trial.point.items()}
    params = listed(own if trial.arm else params_of(trial, space))
    say(f"Trial {trial.number:>3} {trial.state:<9} {result}  {params}")
    if trial.state != "failed" and (text := remark(trial)):
        say(f"          {text}")


def show_early_result(folder: StudyFolder, summary: dict[str, Any]) -> None:
    _show_winner(folder, judged_summary(summary))
    _show_files(folder)


def show_result(folder: StudyFolder, summary: dict[str, Any]) -> None:
    summary = judged_summary(summary)
    best, trials = summary["best"], folder.journal.trials
    ranked = ranking([trial for trial in trials if trial.state != "failed"], best["trial"])
    has_finalists = any(trial.rescored is not None for trial in ranked)
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items())
    say(f"\nTrials ({counts}):")
    console.print(_table(ranked[:MOST_ROWS], folder.space, has_finalists))
    say(trials_legend(folder.space, best["evaluation"], has_finalists))
    if len(ranked) > 1:
        points = (
            f"trial {t.number} ({t.best.val_clean:.1%} / {t.best.val_robust:.1%})"
            for t in front(trials)
        )
        say(f"Pareto front (no trial is better in both clean / robust): {', '.join(points)}")
    _show_winner(folder, summary)
    if comparison := summary.get("comparison"):
        say(f"\n{markdown(comparison)}")
    advice.show(next_steps(folder, summary, advice.as_typed(folder.path)))
    _show_files(folder)


def _table(trials: list[Trial], space: Space, has_finalists: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    # Arms vary too many settings for a terminal's width. The report has them all.
    params = ["arm"] if space.arms else param_labels(space)
    scores = ["clean", "robust", *[finalist_attack(space)] * has_finalists]
    for column in ("trial", "state", *params, "epochs", *scores):
        # A heading that is too wide then wraps between its words.
        table.add_column(column.replace("_", " "), justify="right", overflow="fold")
    for trial in trials:
        shares = [trial.best.val_clean, trial.best.val_robust, *[trial.rescored] * has_finalists]
        table.add_row(
            str(trial.number),
            shown_state(trial),
            *(brief(params_of(trial, space)[name]) for name in params),
            str(len(trial.history)),
            *("" if share is None else f"{share:.1%}" for share in shares),
        )
    return table


def _show_winner(folder: StudyFolder, summary: dict[str, Any]) -> None:
    best = summary["best"]
    say(f"\nWinner: trial {best['trial']}, {listed(best['params'])}")
    say(f"It was {selection(folder, folder.journal.trials[best['trial']])}.")
    show_evaluation(best["evaluation"])
    for sentence in ordinary_sentences(summary):
        say(f"  {sentence}")


def _show_files(folder: StudyFolder) -> None:
    say(f"\nModel: {folder.path / 'best'}")
    say(f"Report: {folder.path / 'report.html'}")
