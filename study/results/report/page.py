"""Fills in the report's template, and writes report.html."""

import re
from pathlib import Path
from typing import Any

import jinja2

from study.errors import InputError, cause
from study.files import refuse_to_replace, write_bytes
from study.results import judgement
from study.results.console import say
from study.results.report.contents import gather
from study.results.wording import attacks_of, brief, curve_attacks_of, points
from study.store.folder import StudyFolder

# Every release's page.html has this in its head.
_OUR_HEAD = re.compile(rb': robustness study</title>\s*<link rel="icon" href="data:,">')
# What a missing field, or one of another type, raises on its way to the page.
_BAD_FIELD = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    jinja2.UndefinedError,
)


def check_report_path(folder: Path) -> Path:
    """Where the report goes. Refuses if someone else's file is there."""
    path = folder / "report.html"
    if path.is_file():
        with path.open("rb") as file:
            if _OUR_HEAD.search(file.read(4096)):
                return path
    refuse_to_replace([path] if path.exists() else [])
    return path


def write_report(study: StudyFolder, show_images: bool = False) -> Path:
    """A summary.json that cannot be used is left out, and the page says so first."""
    path = check_report_path(study.path)
    try:
        page = _render(gather(study, _summary(study), show_images))
    except _BAD_FIELD as error:
        # If the summary was not the cause, this fails again.
        contents = gather(study, None, show_images)
        why = (
            error
            if isinstance(error, InputError)
            else f"summary.json is incomplete ({cause(error)})."
        )
        problem = f"{why} The report leaves out its winner and test scores."
        problem = problem.replace(str(study.path), "DIR")  # A path may name a person.
        page = _render(contents | {"warnings": [problem]})
        say(f"Warning: {problem}")
    write_bytes(path, page.encode(errors="replace"))
    return path


def _render(contents: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format}
    templates.filters |= {"brief": brief, "points": points, "attacks": attacks_of}
    templates.filters["curve_attacks"] = curve_attacks_of
    return templates.get_template("page.html").render(contents)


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
