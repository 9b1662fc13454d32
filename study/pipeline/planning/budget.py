"""Divides a study's seconds between training, validation and scoring. It is arithmetic alone."""

import math
from dataclasses import dataclass
from typing import Any

from study.evaluation.autoattack import PRESETS, passes
from study.pipeline.planning import recipe
from study.search.clock import SEARCH_SHARE
from study.settings.schema import Settings
from study.settings.sections.train import MOST_PASSES_PER_EPOCH
from study.training.timing import VALIDATION_PASSES, Timing
from study.training.trainer import gap_epochs

# Starting the workers, saving the model, the report and MLflow
FIXED_SECONDS = 25
# Validation costs less than its budget, since many images fall at once.
STANDING = 0.65
# `fast` spends next to nothing on an image that falls. This is mid-way between none and all.
STANDING_FOR_FAST = 0.5
VALIDATION_SHARE, SCORING_SHARE = 0.08, 0.12
FEWEST_EPOCHS, MOST_EPOCHS, FEWEST_VALIDATED, FEWEST_TESTED = 4, 10, 200, 500
MOST_SHARING_A_TRIAL, FEWEST_ROWS = 8, 16
# With this many trials in a row, one more for the ordinary model costs little.
ROUNDS_WITH_EXTRAS = 8


@dataclass(frozen=True)
class Counts:
    train: int
    val: int
    test: int
    classes: int


def scoring_seconds(timing: Timing, preset: str, classes: int) -> float:
    """For one test image on one device. Float32 reruns take about what fallen images save."""
    return sum(timing.seconds_for(*passes(attack, classes)) for attack in PRESETS[preset])


def likely_scoring_seconds(timing: Timing, preset: str, classes: int) -> float:
    share = STANDING_FOR_FAST if preset == "fast" else 1
    return share * scoring_seconds(timing, preset, classes)


def validation_seconds(timing: Timing) -> float:
    return STANDING * timing.seconds_for(*VALIDATION_PASSES)


def least_attack_seconds(timing: Timing, counts: Counts) -> float:
    """To validate one trial and score it, on one device, however short the budget."""
    validated = (FEWEST_EPOCHS + 1) * min(counts.val, FEWEST_VALIDATED) * validation_seconds(timing)
    tested = min(counts.test, FEWEST_TESTED) * likely_scoring_seconds(
        timing, "fast", counts.classes
    )
    return validated + tested


def devices_per_trial(run_seconds: float, seconds: float, devices: int, most: int) -> int:
    """The fewest that finish a run in time and leave none over, or else as many as can help."""
    sizes = [size for size in range(1, most + 1) if devices % size == 0]
    return next((size for size in sizes if run_seconds / size <= seconds), sizes[-1])


def cpu_workers(cores: int, batch_size: int) -> int:
    """Workers get more from the same cores than threads do, if each has enough of the batch."""
    most = max(1, batch_size // FEWEST_ROWS)
    return max(workers for workers in range(1, most + 1) if cores % workers == 0)


def limits(
    settings: Settings, given: set[str], timing: Timing, counts: Counts, device_seconds: float
) -> dict[str, Any]:
    """How the winner is scored. `device_seconds` are the study's, summed over its devices."""
    affordable = SCORING_SHARE * device_seconds
    preset = settings.evaluate.preset
    if "evaluate.preset" not in given:
        tested = min(counts.test, settings.evaluate.limit or 2 * FEWEST_TESTED)
        fits = tested * scoring_seconds(timing, "standard", counts.classes) <= affordable
        preset = "standard" if fits else "fast"
    most = max(FEWEST_TESTED, int(affordable / scoring_seconds(timing, preset, counts.classes)))
    return {"evaluate.preset": preset, "evaluate.limit": most if most < counts.test else None}


def validation_limit(timing: Timing, counts: Counts, run_seconds: float) -> int | None:
    """`run_seconds` are one trial's, summed over its devices."""
    each = (FEWEST_EPOCHS + 1) * validation_seconds(timing)
    most = max(FEWEST_VALIDATED, 2 * counts.classes, int(VALIDATION_SHARE * run_seconds / each))
    return most if most < counts.val else None


def schedule(
    settings: Settings,
    given: set[str],
    timing: Timing,
    counts: Counts,
    seconds: float,
    groups: int,
) -> dict[str, Any]:
    """Trials and their length. `timing` is from one of the `groups` that will run them."""
    train, search, threat = settings.train, settings.search, settings.evaluate
    workers = search.workers_per_trial
    one_pass = counts.train / min(train.batch_size, counts.train) * timing.step_seconds
    validated = validation_seconds(timing) / workers
    scored = likely_scoring_seconds(timing, threat.preset, counts.classes)
    scored += len(threat.curve) * scoring_seconds(timing, "fast", counts.classes) / 2
    seconds -= FIXED_SECONDS + counts.test * scored / (groups * workers)
    if search.final_epochs == "auto":  # The search measures and fills the rest by itself.
        seconds *= SEARCH_SHARE

    def validation(epochs: int) -> float:
        return validated * (epochs * counts.val + len(gap_epochs(epochs)) * min(1000, counts.val))

    is_fixed = "train.epochs" in given
    ample = recipe.ample_images(counts.train) / counts.train * one_pass
    run = train.epochs * train.passes_per_epoch * one_pass if is_fixed else ample
    run += validation(train.epochs if is_fixed else FEWEST_EPOCHS)
    rounds = max(1, math.floor(seconds / run + (0 if is_fixed else 0.35)))
    if "search.trials" in given:
        rounds = math.ceil(search.trials / groups)
    has_extras = rounds >= ROUNDS_WITH_EXTRAS
    ordinary = threat.ordinary if "evaluate.ordinary" in given else has_extras
    rounds -= has_extras and "search.trials" not in given
    chosen: dict[str, Any] = {
        "search.trials": rounds * groups,
        "search.finalists": 3 if has_extras else 1,
        "evaluate.ordinary": ordinary,
    }
    if is_fixed:
        return chosen

    run = max(0.0, seconds) / (rounds + ordinary / 2)
    affordable = int(VALIDATION_SHARE * run / (validated * counts.val)) - 1
    epochs = min(MOST_EPOCHS, max(FEWEST_EPOCHS, affordable))
    if isinstance(search.final_epochs, int):
        run *= epochs * rounds / (epochs * rounds + search.final_epochs)
    total = max(run - validation(epochs), run / 2, timing.step_seconds * 25 * epochs) / one_pass
    if "train.passes_per_epoch" in given:
        return chosen | {"train.epochs": max(1, round(total / train.passes_per_epoch))}
    return chosen | {
        "train.epochs": epochs,
        "train.passes_per_epoch": float(f"{min(MOST_PASSES_PER_EPOCH, total / epochs):.3g}"),
    }
