"""A study in the terminal: each trial as it ends, and the ranking at the end."""

from typing import Any

from rich import box
from rich.table import Table

from study.results import advice
from study.results.comparison import markdown
from study.results.conclusions import next_steps, selection
from study.results.console import console, say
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
from study.results.wording import brief, listed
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
    hours = f" or {search.hours:g} hours" if search.hours else ""
    say(f"Search      {keys}; {sampler}; up to {search.trials} trials{each}{hours}")
    if epochs := search.final_epochs:
        length = "for the time that is left" if epochs == "auto" else f"for {epochs} epochs"
        say(f"            The best settings are then trained again {length}, as final trials.")
    if arms:
        seeds = ", ".join(map(str, folder.space.base.seeds))
        say(f"Arms        {', '.join(arms)}; each one's winner is retrained on seeds {seeds}")
    ended = sum(trial.state != "running" for trial in trials)
    resumed = f", resumed: {ended} trials ended, {len(trials) - ended} under way" if trials else ""
    say(f"Folder      {folder.path}{resumed}")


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
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    # Arms vary too many settings for a terminal's width. The report has them all.
    params = ["arm"] if folder.space.arms else param_labels(folder.space)
    for column in (
        "trial",
        "state",
        *params,
        "epochs",
        "clean",
        "robust",
        finalist_attack(folder.space),
    ):
        table.add_column(column, justify="right", overflow="fold")
    for trial in ranked[:MOST_ROWS]:
        table.add_row(
            str(trial.number),
            shown_state(trial),
            *(brief(params_of(trial, folder.space)[name]) for name in params),
            str(len(trial.history)),
            f"{trial.best.val_clean:.1%}",
            f"{trial.best.val_robust:.1%}",
            "" if trial.rescored is None else f"{trial.rescored:.1%}",
        )
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items())
    say(f"\nTrials ({counts}):")
    console.print(table)
    say(trials_legend(folder.space, best["evaluation"]))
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
