"""A whole study, from its space to its scored winner."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from study.cluster.pool import Crews, hire
from study.errors import StudyError
from study.evaluation.workers import Workers
from study.pipeline.comparisons import add_comparisons
from study.pipeline.retraining import Retrainer
from study.pipeline.winner import choose_winners, publish
from study.results import standings
from study.results.console import progress_bar, say
from study.results.mlflow.sync import Mirror
from study.results.plan import show_plan
from study.results.report.page import write_report
from study.results.tables import write_trials
from study.search.policy import Policy, most_trials
from study.search.sampling import grid_size
from study.search.tasks import Workbench
from study.search.tuning import run_trials
from study.settings.space import Space
from study.store.folder import StudyFolder
from study.store.opening import claim, open_study
from study.store.trials import Trial
from study.training.inputs import Inputs


def run_study(space: Space, output: Path) -> dict[str, Any]:
    """Start or resume the study in `output`, and return its summary."""
    inputs = Inputs.gather(space)
    with ExitStack() as stack:
        stack.enter_context(claim(output, say))
        folder = open_study(output, space, inputs)
        show_plan(space, inputs)
        standings.show_search_plan(folder, grid_size(space))
        write_trials(folder)
        mirror = stack.enter_context(Mirror(folder, say))

        most_at_once = max(most_trials(space), len(space.arms) * len(space.base.seeds))
        with ExitStack() as ray_stack:

            @cache
            def crews() -> Crews:
                """Ray starts only when there is work for it."""
                bench = Workbench(inputs, folder.checkpoints)
                return ray_stack.enter_context(hire(space.base.search, bench, most_at_once, say))

            def attackers(model: nn.Module, sample: np.ndarray) -> AbstractContextManager[Workers]:
                return crews().attackers(model, sample)

            try:
                _search(folder, crews, mirror)
                winners = choose_winners(folder, inputs, attackers)
                write_trials(folder)
                folder.drop_spent_checkpoints()
                summary = publish(folder, inputs, winners[0], attackers)
                retrainer = Retrainer(folder, inputs, crews, attackers)
                summary = add_comparisons(retrainer, winners, summary)
            except StudyError:
                write_report(folder)  # It shows why no trial could win.
                raise
        write_report(folder)
        mirror.update(summary)
        standings.show_result(folder, summary)
    say(mirror.farewell())
    return summary


def _search(folder: StudyFolder, crews: Callable[[], Crews], mirror: Mirror) -> None:
    def on_change(trial: Trial) -> None:
        mirror.update()
        if trial.state != "running":
            write_trials(folder)
            standings.show_trial(trial, folder.space)
        ended = sum(trial.state != "running" for trial in folder.journal.trials)
        update(policy.share_done(), f"{ended} of {policy.most_trials} trials")

    policy = Policy(folder, on_change)
    if policy.has_work():
        workers = crews()
        with progress_bar("Searching") as update:
            run_trials(policy, workers)
    if len(folder.journal.trials) < policy.most_trials:
        spent = policy.is_out_of_time()
        say("The time budget is spent." if spent else "Every point of the space has been tried.")
