"""Scores the winner on the test split, and writes `best/`, `evaluation/` and `summary.json`."""

from dataclasses import asdict
from typing import Any

from study.errors import InputError, StudyError
from study.evaluation.attacker import FAST_RUNS
from study.evaluation.schedule import Evaluation
from study.files import write_json
from study.models.folder import save_model
from study.pipeline.context import Study
from study.pipeline.winner import AGAINST_COLLAPSE, best_model
from study.results.evaluation_files import score, write_evaluation
from study.results.model_card import write_model_card
from study.results.tables import params_of
from study.store.summary import FORMAT, SUMMARY, Summary
from study.store.trials import Trial, front


class WinnerTest:
    def __init__(self, study: Study, winner: Trial) -> None:
        self.study, self.folder, self.winner = study, study.folder, winner
        self.settings, self.model = winner.settings(study.space), best_model(study, winner)
        self.data, self.output = study.inputs.data(self.settings), self.folder.path / "evaluation"
        self.validation = asdict(winner.best) | {"val_apgd": winner.rescored}
        self.evaluation = self._evaluation()
        self.is_new = (before := self._last_winner()) != winner.number
        if self.is_new:
            # Older studies did not record theirs. The new one counts before it has a score.
            for number in (winner.number,) if before is None else (before, winner.number):
                self.folder.journal.mark_tested(number)

    def early_summary(self) -> Summary | None:
        """A new winner's result under `fast`, if AutoAttack is to follow, which reuses its work."""
        if self.settings.evaluate.preset != "standard":
            return None
        fast = self._evaluation(preset="fast", curve=[])
        summary = self.save(self.score(fast), fast) if self.is_new else None
        go_on_from(fast, self.evaluation)
        return summary

    def score(self, evaluation: Evaluation | None = None) -> dict[str, Any]:
        evaluation, number = evaluation or self.evaluation, self.winner.number
        classes, title, facts = self.model.classes, f"trial {number}", self.data.facts()
        result = score(evaluation, self.study.attackers, classes, title, facts, self.validation)
        if result["collapsed"]:
            raise StudyError(
                f"The best trial, {number}, has collapsed: it predicts one class for the "
                f"{result['images']} test images, so it is not exported. {AGAINST_COLLAPSE}"
            )
        return result

    def save(self, result: dict[str, Any], early: Evaluation | None = None) -> Summary:
        summary, path = self._summary(result), self.folder.path
        if early:
            summary["unconfirmed"] = True
        # Delete summary.json first and write it last, so a crash cannot pair it with another model.
        (path / SUMMARY).unlink(missing_ok=True)
        history = [asdict(epoch) for epoch in self.winner.history]
        notes: dict[str, Any] = {"validation": asdict(self.winner.best), "history": history}
        save_model(self.model, path / "best", self.settings, self.data, **notes)
        write_evaluation(self.output, early or self.evaluation, result, self.model.classes)
        write_model_card(path / "best", result)
        write_json(path / SUMMARY, summary)
        return summary

    def _summary(self, result: dict[str, Any]) -> Summary:
        journal, winner = self.folder.journal, self.winner
        summary: Summary = {
            "format": FORMAT,
            "name": self.settings.name,
            "best": {
                "trial": winner.number,
                "params": params_of(winner, self.folder.space),
                "evaluation": result,
                "validation": self.validation,
            },
            "data": self.data.facts(),
            "trials": {
                state: sum(trial.state == state for trial in journal.trials)
                for state in ("complete", "pruned", "failed")
            },
            "front": [
                {"trial": t.number, "val_clean": t.best.val_clean, "val_robust": t.best.val_robust}
                for t in front(journal.trials)
            ],
        }
        if earlier := [number for number in journal.tested if number != winner.number]:
            summary["earlier_winners"] = earlier
        return summary

    def _evaluation(self, **changes: Any) -> Evaluation:
        threat = self.settings.evaluate.model_copy(update=changes)
        return Evaluation(self.model, self.data.test, threat, self.settings.seed, self.output)

    def _last_winner(self) -> int | None:
        try:
            return (self.folder.summary() or {})["best"]["trial"]
        except (InputError, KeyError, TypeError):  # A damaged summary is written again.
            return None


def go_on_from(fast: Evaluation, standard: Evaluation) -> None:
    """The standard preset begins with the same attack, so one that has not begun can skip it."""
    done, progress, radius = fast.progress, standard.progress, standard.headline
    if (progress.clean >= 0).any():
        return
    for name in ("clean", "gaps", "attacked"):
        getattr(progress, name)[:] = getattr(done, name)
    for name in FAST_RUNS:
        progress.status_of(radius, name)[:] = done.status_of(0, name)
    progress.shares[radius], progress.search_gains[radius] = done.shares[0], done.search_gains[0]
    progress.reruns, progress.examples = done.reruns, dict(done.examples)
