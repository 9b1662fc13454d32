"""Final trials: the best settings of the short search, trained again from the start for longer."""

from study.store.folder import StudyFolder
from study.store.trials import FinalPlan, Trial, merit, searched


def leaders(folder: StudyFolder, arm: str) -> list[Trial]:
    """The complete search trials, the best first. One that is too weak to win may be so no longer
    after more epochs."""
    min_clean = folder.space.base.search.min_clean
    complete = (t for t in searched(folder.journal.of_arm(arm)) if t.state == "complete")
    return sorted(complete, key=lambda t: (-merit(t.best, min_clean), -t.best.val_clean, t.number))


def planned_for(folder: StudyFolder) -> str:
    """A stored plan holds for as long as this stays the same."""
    search = folder.space.base.search
    trials = len(searched(folder.journal.trials))
    return repr((trials, search.final_epochs, search.hours, search.finalists, search.min_clean))


def due_for_final(folder: StudyFolder, plan: FinalPlan) -> Trial | None:
    """A leader that has not had the plan's epochs, and that keeps its place however the search's
    running trials end. So a free worker need not wait for them."""
    space, due = folder.space, []
    for arm in space.variants:
        trials = folder.journal.of_arm(arm)
        running = sum(trial.state == "running" for trial in searched(trials))
        done = [t.point for t in trials if t.settings(space).train.epochs >= plan.epochs]
        safe = leaders(folder, arm)[: max(0, plan.count - running)]
        due += [(place, trial) for place, trial in enumerate(safe) if trial.point not in done]
    return min(due, key=lambda pair: pair[0])[1] if due else None
