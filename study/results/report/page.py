"""Writes a study's report.html."""

from pathlib import Path
from typing import Any

from study.errors import InputError, cause
from study.results import judgement
from study.results.console import say
from study.results.report.contents import gather
from study.results.report.template import BAD_FIELD, check_report_path, write_page
from study.store.folder import StudyFolder


def write_report(study: StudyFolder, show_images: bool = False) -> Path:
    """A summary.json that cannot be used is left out, and the page says so first."""
    path = check_report_path(study.path)
    try:
        write_page(path, gather(study, _summary(study), show_images))
    except BAD_FIELD as error:
        # If the summary was not the cause, this fails again.
        contents = gather(study, None, show_images)
        why = (
            error
            if isinstance(error, InputError)
            else f"summary.json is incomplete ({cause(error)})."
        )
        problem = f"{why} The report leaves out its winner and test scores."
        problem = problem.replace(str(study.path), "DIR")  # A path may name a person.
        write_page(path, contents | {"warnings": [problem]})
        say(f"Warning: {problem}")
    return path


def _summary(study: StudyFolder) -> dict[str, Any] | None:
    """Judged, and checked against the journal, which may have been cut short or begun again."""
    if not (summary := study.summary()):
        return None
    best, ended = summary["best"], {t.number: t for t in study.journal.trials if t.ended}
    winner, validation = ended.get(best["trial"]), best["validation"]
    kept = (validation["epoch"], validation["robust_loss"])
    has_winner = winner and kept in [(epoch.epoch, epoch.robust_loss) for epoch in winner.history]
    if not has_winner or len(ended) < sum(summary["trials"].values()):
        raise InputError("summary.json describes trials that trials.journal lacks.")
    return judgement.judged_summary(summary)
