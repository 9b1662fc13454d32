"""Names the winner on validation, and only then scores it on the test split."""

from dataclasses import asdict
from typing import Any

from study.errors import StudyError
from study.evaluation.schedule import Evaluation
from study.evaluation.workers import OpenWorkers
from study.files import write_json
from study.models.classifier import Classifier
from study.models.folder import save_model
from study.results.console import progress_bar
from study.results.evaluation_files import score, write_evaluation
from study.results.tables import params_of
from study.robust.scores import class_mean
from study.store.folder import FORMAT, StudyFolder
from study.store.trials import Trial, contenders, front
from study.training.inputs import Inputs

_AGAINST_COLLAPSE = (
    "Try more epochs, a smaller batch, less augmentation, or a smaller epsilon, sigma or gamma."
)


def choose_winners(folder: StudyFolder, inputs: Inputs, workers: OpenWorkers) -> list[Trial]:
    """Each arm's finalist that stands up best to the APGD preset, which a trial cannot merely
    blunt. The best of them comes first. An arm may have none."""
    finalists = [trial for arm in folder.space.variants for trial in folder.finalists(arm)]
    if not finalists:
        raise StudyError(_why_no_winner(folder))
    is_contested = len({trial.arm for trial in finalists}) < len(finalists)
    for trial in finalists:
        if trial.rescored is None and is_contested:
            settings = trial.settings(folder.space)
            val = inputs.data(settings).val
            cheap = settings.evaluate.model_copy(update={"preset": "apgd", "curve": []})
            model = _best_model(folder, inputs, trial)
            evaluation = Evaluation(model, val, cheap, settings.seed, folder.path / "rescoring")
            with progress_bar(f"Re-scoring trial {trial.number}") as update:
                standing = evaluation.run(workers, update).standing(0)
            folder.journal.rescore(trial.number, class_mean(standing, val.labels))
    ranked = sorted(
        (folder.journal.trials[trial.number] for trial in finalists),
        key=lambda trial: (is_contested and trial.rescored, trial.best.val_robust),
        reverse=True,
    )
    winners: dict[str, Trial] = {}
    for trial in ranked:
        winners.setdefault(trial.arm, trial)
    return list(winners.values())


def publish(
    folder: StudyFolder, inputs: Inputs, winner: Trial, workers: OpenWorkers
) -> dict[str, Any]:
    """Score the winner on the test split, and write `best/`, `evaluation/` and `summary.json`."""
    settings, model = winner.settings(folder.space), _best_model(folder, inputs, winner)
    data, output = inputs.data(settings), folder.path / "evaluation"
    evaluation = Evaluation(model, data.test, settings.evaluate, settings.seed, output)
    result = score(evaluation, workers, model.classes, f"trial {winner.number}", data.facts())
    if result["collapsed"]:
        raise StudyError(
            f"The best trial, {winner.number}, has collapsed: it predicts one class for the "
            f"{result['images']} test images, so it is not exported. {_AGAINST_COLLAPSE}"
        )
    trials = folder.journal.trials
    summary = {
        "format": FORMAT,
        "name": settings.name,
        "best": {
            "trial": winner.number,
            "params": params_of(winner, folder.space),
            "evaluation": result,
            "validation": asdict(winner.best) | {"val_apgd": winner.rescored},
        },
        "data": data.facts(),
        "trials": {
            state: sum(trial.state == state for trial in trials)
            for state in ("complete", "pruned", "failed")
        },
        "front": [
            {"trial": t.number, "val_clean": t.best.val_clean, "val_robust": t.best.val_robust}
            for t in front(trials)
        ],
    }
    # The summary goes first and comes back last, so it never describes another trial's model.
    (folder.path / "summary.json").unlink(missing_ok=True)
    save_model(model, folder.path / "best", settings, data, validation=asdict(winner.best))
    write_evaluation(output, evaluation, result, model.classes)
    write_json(folder.path / "summary.json", summary)
    return summary


def _best_model(folder: StudyFolder, inputs: Inputs, trial: Trial) -> Classifier:
    model = inputs.new_model(trial.settings(folder.space))
    model.load_state_dict(folder.checkpoints.load_finished(trial.number)["best_weights"])
    return model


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
        return f"Every complete trial collapsed to predicting one class. {_AGAINST_COLLAPSE}"
    return f"Every trial failed. The last one: {trials[-1].error}"
