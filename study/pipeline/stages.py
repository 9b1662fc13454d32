"""A whole study, from its settings to its scored winner."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from study.errors import StudyError, Unscorable
from study.files import check_writable, write_json
from study.logs import logging_to
from study.pipeline.comparisons import compare_arms, cost_of_robustness
from study.pipeline.context import Study
from study.pipeline.planning.planner import planned
from study.pipeline.planning.wording import show_recipe
from study.pipeline.retraining import leave_workers_free, retrain
from study.pipeline.searching import search
from study.pipeline.testing import WinnerTest
from study.pipeline.winner import choose_winners
from study.results import standings
from study.results.console import say
from study.results.mlflow.sync import Mirror
from study.results.plan import show_plan
from study.results.report.page import check_report_path, write_report
from study.results.tables import write_trials
from study.search.sampling import grid_size
from study.store.lock import exclusive
from study.store.opening import open_study
from study.store.resuming import Launch
from study.store.summary import SUMMARY, Summary


def run_stages(study: Study, on_early_result: Callable[[Summary], None]) -> Summary:
    """Each stage finds its own finished work in the folder, so running them again resumes."""
    search(study)
    winners = choose_winners(study)
    test = WinnerTest(study, winners[0])
    early, overlap = test.early_summary(), leave_workers_free(study, winners)
    retrained = None
    if early or overlap:
        with study.in_background(test.score) as scoring:
            if early:
                on_early_result(early)
            if overlap:
                retrained = retrain(study, winners)
            summary = test.save(scoring.result())
    else:
        summary = test.save(test.score())
    retrained = retrained or retrain(study, winners)
    if retrained.ordinary:
        summary["ordinary"] = cost_of_robustness(summary["best"], retrained.ordinary)
    if study.space.arms:
        summary["comparison"] = compare_arms(study, winners, retrained.seeds, summary["best"])
    return summary


def run_study(
    launch: Launch, verbose: bool = False, started: float | None = None
) -> dict[str, Any]:
    """Start or resume a study, and return its summary.

    `started` is when the command began, by `time.monotonic`, for a budget that covers all of it.
    """
    started = started or time.monotonic()
    check_writable(launch.folder)
    check_report_path(launch.folder)
    launch, inputs = planned(launch, started)
    space = launch.space
    with ExitStack() as stack:
        stack.enter_context(exclusive(launch.folder / "driver.lock", say))
        folder = open_study(launch.folder, space, inputs, launch.written, launch.bundled)
        stack.enter_context(logging_to(folder.path / "study.log", verbose))
        show_plan(space, inputs)
        standings.show_search_plan(folder, grid_size(space))
        if space.base.plan:
            show_recipe(space)
        if folder.note:
            say(f"            {folder.note}")
        write_trials(folder)
        mirror = stack.enter_context(Mirror(folder, say))

        def show_early_result(early: Summary) -> None:
            write_report(folder)
            mirror.update(dict(early))
            standings.show_early_result(folder, dict(early))

        with Study(folder, inputs, mirror.update, started) as study:
            try:
                summary = dict(run_stages(study, show_early_result))
            except (StudyError, Unscorable):
                write_report(folder)  # It shows why no trial could win.
                raise
        write_json(folder.path / SUMMARY, summary)
        write_report(folder)
        mirror.update(summary)
        standings.show_result(folder, summary)
    say(mirror.farewell())
    return summary
