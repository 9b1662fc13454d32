"""An evaluation's result, as files and in the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from study.errors import some
from study.evaluation.autoattack import TITLES
from study.evaluation.schedule import Evaluation
from study.evaluation.summary import attacked_predictions, first_break, summarise
from study.evaluation.workers import OpenWorkers
from study.files import write_json
from study.models.outputs import EXAMPLES, IMAGE_TABLE, RESULT
from study.results.console import progress_bar, say
from study.results.examples import draw_examples
from study.results.judgement import figures, judged
from study.results.spreadsheet import write_csv
from study.results.wording import curve_attacks_of, extra_data_note, threat_of

_COLUMNS = ("image", "label", "clean", "attacked", "robust", "broken_by", "broken_at")


def score(
    evaluation: Evaluation,
    workers: OpenWorkers,
    classes: Sequence[str],
    subject: str,
    data_facts: dict[str, Any] | None,
    validation: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Run it under a progress bar. `data_facts` are of the model's training, where known.

    `validation` is the model's saved epoch, if the test images are from the same data set.
    """
    with progress_bar(f"{TITLES[evaluation.settings.preset]} on {subject}") as update:
        evaluation.run(workers, update)
    counts = data_facts["images"] if data_facts else {}
    extra = {"extra_training_images": counts.get("extra", 0) if data_facts else None}
    return judged(summarise(evaluation, classes) | extra, validation, counts.get("val"))


def write_evaluation(
    folder: Path, evaluation: Evaluation, result: dict[str, Any], classes: Sequence[str]
) -> None:
    (folder / RESULT).unlink(missing_ok=True)
    write_csv(folder / IMAGE_TABLE, _COLUMNS, _image_rows(evaluation, classes))
    draw_examples(folder / EXAMPLES, evaluation, classes)
    write_json(folder / RESULT, result)


def _image_rows(evaluation: Evaluation, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    split, attacked = evaluation.split, attacked_predictions(evaluation)
    for index, label in enumerate(split.labels):
        broken_at, broken_by = first_break(evaluation, index) or (None, None)
        yield {
            "image": split.names[index],
            "label": classes[label],
            "clean": classes[evaluation.progress.clean[index]],
            "attacked": classes[attacked[index]],
            "robust": attacked[index] == label,
            "broken_by": broken_by,
            "broken_at": broken_at,
        }


def show_evaluation(result: dict[str, Any]) -> None:
    for line in evaluation_lines(judged(result)):
        say(line)


def evaluation_lines(result: dict[str, Any]) -> list[str]:
    """A judged result in words, with its warnings first."""
    details = [f"{title:<20}{value:6.1%}  ({detail})" for title, value, detail in figures(result)]
    after = (f"{attack} {share:.1%}" for attack, share in result["after_attack"].items())
    details.append(f"Accuracy left after each attack: {', '.join(after)}")
    if missed := [name for name, row in result["by_class"].items() if not row["clean"]]:
        details.append(f"Classes with no image right, even without an attack: {some(missed, 10)}")
    if len(result["curve"]) > 1:
        curve = (f"{point['epsilon']:.4g}: {point['robust']:.1%}" for point in result["curve"])
        details.append(
            f"Robust accuracy by ε, under {curve_attacks_of(result)}: {', '.join(curve)}"
        )
    details += [*result["adaptations"], extra_data_note(result.get("extra_training_images")) or ""]
    return [
        *(f"Warning: {warning}" for warning in result["warnings"]),
        f"On {result['images']:,} test images, {threat_of(result)}:",
        *(f"  {line}" for line in details if line),
    ]
