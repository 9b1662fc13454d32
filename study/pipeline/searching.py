"""The search: runs trials until the budget is spent."""

from study.pipeline.context import Study
from study.results import standings
from study.results.console import progress_bar, say
from study.results.tables import write_trials
from study.search.policy import Policy
from study.search.tuning import run_trials
from study.store.trials import Trial


def search(study: Study) -> None:
    folder = study.folder

    def on_change(trial: Trial) -> None:
        study.on_change()
        if trial.state != "running":
            write_trials(folder)
            standings.show_trial(trial, folder.space)
        ended = sum(trial.state != "running" for trial in folder.journal.trials)
        update(policy.share_done(), f"{ended} of {policy.most_trials} trials")

    policy = Policy(folder, on_change)
    if policy.has_work():
        pool = study.pool  # Starting Ray silences the terminal, so it comes before the bar.
        with progress_bar("Searching") as update:
            run_trials(policy, pool, folder.tensorboard)
    if len(folder.journal.trials) < policy.most_trials:
        spent = policy.is_out_of_time()
        say("The time budget is spent." if spent else "Every point of the space has been tried.")
