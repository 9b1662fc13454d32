"""A model folder's pages for people: its model card, README.md, and its report."""

from pathlib import Path

from study.errors import InputError
from study.files import write_bytes
from study.models.folder import read_card
from study.models.outputs import CARD, README, WEIGHTS, is_signed, signed
from study.models.preprocessing import preprocessing
from study.results.console import say
from study.results.judgement import Result, figures, judged
from study.results.markup import as_markdown, in_markdown
from study.results.methods import Card, methods_paragraph, model_phrase
from study.results.report.model_page import write_model_report
from study.results.robustbench import submission
from study.results.wording import threat_of

MOST_CLASSES = 100


def describe_model(folder: Path, result: Result | None = None) -> None:
    """Writes the card and the report. A file of the user's in the place of either is kept."""
    write_model_card(folder, result)
    try:
        say(f"Report      {write_model_report(folder)}")
    except InputError as error:
        say(f"There is no report. {error}")


def write_model_card(folder: Path, result: Result | None = None) -> None:
    """`result` is the model's evaluation on its own data."""
    if (path := folder / README).exists() and not is_signed(path):
        say(f"Kept        {path}, which was written or edited by hand. It may be out of date.")
        return
    card, result = read_card(folder), result and judged(result)
    size = card["architecture"]["image_size"]
    threat = result or card["settings"]["evaluate"] | {"image_shape": [3, size, size]}
    steps = preprocessing(size, *map(card["preprocessing"].get, ("resize", "bit_depth")))["steps"]
    classes = card["classes"]
    listed = ", ".join(classes) if len(classes) <= MOST_CLASSES else f"see {CARD}"
    sections = [
        f"# {in_markdown(card['settings']['name'])}",
        in_markdown(f"An image classifier: timm's {model_phrase(card)}."),
        in_markdown(f"Its {len(classes):,} classes, in the order of its logits: {listed}."),
        "## Threat",
        f"{threat_of(threat)}, with values from 0 to 1. The attacker knows the weights. ε applies "
        "to the resized image, not to the file. Robust accuracy is what the attacks left, and no "
        "certificate. It says nothing of other changes to an image, or of other kinds of images.",
        "## Scores",
        *_scores(result),
        "## Data and recipe",
        in_markdown(methods_paragraph(card, result)),
        f"`{CARD}` has every setting, and `python -m study.train --from FOLDER --output NEW` "
        "trains with them again.",
        "## Input",
        "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)),
        "`python -m study.predict FOLDER FILES` does all of that."
        + _checksum(card.get("weights_file_sha256")),
        *_robustbench(card, result),
    ]
    text = "".join(f"{section.rstrip()}\n\n" for section in sections)
    write_bytes(path, signed(text.encode(errors="replace")))


def _scores(result: Result | None) -> list[str]:
    if not result:
        return ["It has no test score yet. `python -m study.evaluate FOLDER` adds one here."]
    rows = [[title, f"{value:.1%}", detail] for title, value, detail in figures(result)]
    return [
        *(f"**Warning:** {in_markdown(warning)}" for warning in result["warnings"]),
        as_markdown([[f"On {result['images']:,} test images", "Score", "Note"], *rows]),
    ]


def _checksum(digest: str | None) -> str:
    return f" The SHA-256 of `{WEIGHTS}` is {in_markdown(digest)}." if digest else ""


def _robustbench(card: Card, result: Result | None) -> list[str]:
    facts, gaps = submission(card, result)
    if not facts:
        return []
    return [
        "## RobustBench",
        as_markdown([["A submission asks for", "This model"], *map(list, facts.items())]),
        *["Before you submit it:", "\n".join(f"- {gap}" for gap in gaps)] * bool(gaps),
    ]
