"""Names the winner on validation."""

from typing import Any

from study.errors import StudyError, Unscorable
from study.evaluation.schedule import Evaluation
from study.models.classifier import Classifier
from study.models.folder import load_model
from study.pipeline.context import Study
from study.results.console import progress_bar, say
from study.results.tables import write_trials
from study.robust.scores import class_mean
from study.store.folder import StudyFolder
from study.store.trials import Trial, contenders

AGAINST_COLLAPSE = (
    "Try more epochs, a smaller batch, less augmentation, or a smaller epsilon, sigma or gamma."
)


def choose_winners(study: Study) -> list[Trial]:
    """Each arm's best trial, the study's winner first. An arm may have none.

    The finalists are ranked again with a stronger attack, since a model may resist only the
    cheap one.
    """
    folder = study.folder
    finalists = [trial for arm in folder.space.variants for trial in folder.finalists(arm)]
    _report_missing_checkpoints(folder, finalists)
    if not finalists:
        raise StudyError(_why_no_winner(folder))
    is_contested = len({trial.arm for trial in finalists}) < len(finalists)
    for trial in finalists:
        if trial.rescored is None and is_contested:
            folder.journal.rescore(trial.number, _rescore(study, trial))
    ranked = sorted(
        (folder.journal.trials[trial.number] for trial in finalists),
        key=lambda trial: (is_contested and trial.rescored, trial.best.val_robust),
        reverse=True,
    )
    winners: dict[str, Trial] = {}
    for trial in ranked:
        winners.setdefault(trial.arm, trial)
    write_trials(folder)
    folder.drop_spent_checkpoints()
    return list(winners.values())


def _rescore(study: Study, trial: Trial) -> float:
    settings = trial.settings(study.space)
    model, val = best_model(study, trial), study.inputs.data(settings).val
    changes: dict[str, Any] = {"preset": settings.search.finalist_preset, "curve": []}
    threat, progress = settings.evaluate.model_copy(update=changes), study.folder.path / "rescoring"
    try:
        evaluation = Evaluation(model, val, threat, settings.seed, progress)
    except Unscorable as error:
        say(f"Trial {trial.number} counts as not robust. {error}")
        return 0.0
    with progress_bar(f"Re-scoring trial {trial.number}") as update:
        return class_mean(evaluation.run(study.attackers, update).standing(0), val.labels)


def best_model(study: Study, trial: Trial) -> Classifier:
    folder, settings = study.folder, trial.settings(study.space)
    model = study.inputs.new_model(settings)
    try:
        weights = folder.checkpoints.load_finished(trial.number, settings)["best_weights"]
    except StudyError:
        if trial.number not in folder.exported():
            raise
        weights = load_model(folder.path / "best").state_dict()
    model.load_state_dict(weights)
    return model


def _report_missing_checkpoints(folder: StudyFolder, kept: list[Trial]) -> None:
    for arm in folder.space.variants:
        best = contenders(folder.journal.of_arm(arm), folder.space.base.search.min_clean)[:1]
        if best and kept and best[0] not in kept:
            say(
                f"Trial {best[0].number} leads on validation but cannot win, since its checkpoint "
                f"is not in {folder.checkpoints.location}."
            )


def _why_no_winner(folder: StudyFolder) -> str:
    trials, min_clean = folder.journal.trials, folder.space.base.search.min_clean
    if contenders(trials, min_clean):
        return f"The best trials' checkpoints are missing from {folder.checkpoints.location}."
    if usable := contenders(trials):
        return (
            f"No trial reached search.min_clean: {min_clean:g}. The best clean accuracy was "
            f"{max(trial.best.val_clean for trial in usable):.3f}. Lower it, or add trials."
        )
    if any(trial.state == "complete" for trial in trials):
        return f"Every complete trial collapsed to predicting one class. {AGAINST_COLLAPSE}"
    return f"Every trial failed. The last one: {trials[-1].error}"
