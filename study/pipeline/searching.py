"""The search: runs trials until the budget is spent, and then the final trials."""

from study.logs import note
from study.pipeline.context import Study
from study.pipeline.final_plan import plan_finals
from study.results import standings
from study.results.console import progress_bar, say
from study.results.tables import write_trials
from study.search.policy import Policy
from study.search.settling import settled
from study.search.tuning import run_trials
from study.settings.space import label
from study.store.folder import StudyFolder
from study.store.trials import FinalPlan, Trial, searched


def search(study: Study) -> None:
    folder, journal, base = study.folder, study.folder.journal, study.space.base

    def on_change(trial: Trial) -> None:
        study.on_change()
        if trial.state != "running":
            write_trials(folder)
            standings.show_trial(trial, folder.space)
            _note_settled(folder, trial.arm)
        elif trial.repeats is not None and not trial.history:
            say(
                f"Trial {trial.number:>3} trains the settings of trial {trial.repeats} "
                f"for {trial.final_epochs:,} epochs."
            )
        ended = sum(trial.state != "running" for trial in searched(journal.trials))
        finals = any(trial.final_epochs and trial.state == "running" for trial in journal.trials)
        stage = "final trials" if finals else f"{ended} of {policy.most_trials} trials ended"
        update(policy.share_done(), stage)

    def plan(seconds: float) -> FinalPlan:
        made = plan_finals(folder, study.inputs, study.pool.capacity(), seconds)
        if base.search.final_epochs == "auto" and made.epochs <= base.train.epochs:
            say("There is no time left for final trials. A higher search.hours would add them.")
        return made

    policy = Policy(folder, on_change, plan, study.started)
    if policy.has_work():
        pool = study.pool  # Starting Ray silences the terminal, so it comes before the bar.
        with progress_bar("Searching") as update:
            run_trials(policy, pool, folder.tensorboard)
    if len(searched(journal.trials)) < policy.most_trials:
        spent = policy.is_out_of_time()
        say(
            "The time budget of the search is spent."
            if spent
            else "Every point of the space has been tried."
        )


def _note_settled(folder: StudyFolder, arm: str) -> None:
    space, trials = folder.space.variants[arm], searched(folder.journal.of_arm(arm))
    if len(trials) < space.base.search.trials:
        for key in settled(space, trials):
            note(f"{label(key)} has made no difference, so new trials keep the best trial's.")
