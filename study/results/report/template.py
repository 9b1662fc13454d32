"""The one template of every report, and the file that it is written to."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from study.files import refuse_to_replace, write_bytes
from study.results import judgement
from study.results.advice import as_typed
from study.results.report import plots
from study.results.wording import (
    SETTINGS_LEGEND,
    attacks_of,
    brief,
    curve_attacks_of,
    points,
    threat,
    threat_of,
)
from study.settings.sections.data import BUILT_IN_SOURCES
from study.store.trials import Trial

# Every release's page.html has this in its head.
_OUR_HEAD = re.compile(rb': robustness study</title>\s*<link rel="icon" href="data:,">')
# What a missing field, or one of another type, raises on its way to the page.
BAD_FIELD = (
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


def write_page(path: Path, contents: dict[str, Any]) -> None:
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
    templates.globals["settings_legend"] = SETTINGS_LEGEND
    write_bytes(path, templates.get_template("page.html").render(contents).encode(errors="replace"))


def shown_path(folder: Path) -> str:
    """For the report's commands. A whole path may name a person, so it has two parts at most."""
    typed = as_typed(folder)
    is_short = len(Path(typed).parts) <= 2 and not Path(typed).is_absolute()
    return typed if is_short else as_typed(Path(folder.resolve().name))


def model_contents(
    flat: dict[str, Any],
    run: Trial | None,
    title: str,
    evaluation: dict[str, Any] | None,
    examples: Path,
    show_images: bool,
) -> dict[str, Any]:
    """What a report shows of one model: the curves of its `run`, and its judged evaluation."""
    may_show = (
        show_images or flat["evaluate.show_images"] or flat["data.source"] in BUILT_IN_SOURCES
    )
    return {
        "name": flat["name"],
        "source": Path(flat["data.source"]).name,  # A whole path may name a person or a machine.
        "threat": threat_of(evaluation)
        if evaluation
        else threat(flat["evaluate.norm"], flat["evaluate.epsilon"]),
        "best": run,
        "title": title,
        "trained_on_validation": flat.get("data.train_on_validation"),
        "evaluation": evaluation,
        "warnings": evaluation["warnings"] if evaluation else [],
        "figures": evaluation and judgement.figures(evaluation),
        "accuracies": run and plots.accuracies(run, title),
        "terms": run and plots.bound_terms(run, title),
        "curve": evaluation and plots.robustness_curves({title: evaluation}),
        "examples": evaluation and may_show and _examples(examples),
        "may_show_images": may_show,
    }


def _examples(path: Path) -> dict[str, Any] | None:
    """With its classes as text, since a browser has fonts that the machine which drew it lacked."""
    try:
        with Image.open(path) as image:
            classes = json.loads(image.info.get("classes", "[]"))
    except OSError:
        return None
    source = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"source": source, "classes": classes}
