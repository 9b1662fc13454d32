"""The one threat and the images on which saved models can fairly be compared."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from study.data.dataset import Dataset
from study.data.sampling import stratified
from study.data.splits import Split
from study.errors import InputError
from study.models.classifier import Classifier
from study.models.folder import model_folder, read_card
from study.models.foreign import Description
from study.models.subject import open_subject
from study.pipeline.scoring_options import ScoringOptions
from study.results.console import say
from study.results.wording import threat
from study.settings.sections.evaluate import EvaluateSettings


@dataclass(frozen=True)
class Entrant:
    name: str
    folder: Path
    card: dict[str, Any]


@dataclass(frozen=True)
class Tested:
    model: Classifier
    own: Split
    """All that `study.evaluate` would score it on, labelled in its own order of classes."""
    rows: np.ndarray
    """Where the images that are compared are in `own`, in one order for all models."""


def entrants(paths: Sequence[str | Path]) -> list[Entrant]:
    """Each is named by its path below the folder that all share."""
    folders = [model_folder(path) for path in paths]
    cards = list(map(read_card, folders))
    if len(folders) < 2 or len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("Give two or more model folders, each once.")
    places = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    top = os.path.commonpath([place.parent for place in places])
    names = [str(place.relative_to(top)) for place in places]
    return list(map(Entrant, names, folders, cards))


def common_threat(models: list[Entrant], options: ScoringOptions) -> EvaluateSettings:
    recorded = [model.card["settings"]["evaluate"] for model in models]
    threats = [threat(each["norm"], each["epsilon"]) for each in recorded]
    same_norm = options.norm or len({each["norm"] for each in recorded}) == 1
    if not (options.epsilon and same_norm):
        _agree(models, threats, "were made for different threats", "Give --epsilon and --norm.")
    # With several radii, the headline must not favour the model that is named first.
    return options.threat(recorded[0] if len(set(threats)) == 1 else {"norm": recorded[0]["norm"]})


def common_images(
    models: list[Entrant], options: ScoringOptions, input_size: int | None, seed: int
) -> list[Tested]:
    _agree(
        models,
        [model.card["preprocessing"]["resize"] for model in models],
        "see different parts of an image",
        "Train them with one data.resize.",
    )
    if not input_size:
        _agree(
            models,
            [f"{model.card['architecture']['image_size']} pixels" for model in models],
            "take images of different sizes, at which one ε is not one threat",
            "With --input-size N, each takes images of that side and resizes them inside.",
        )
    options = replace(options, data=options.data or _common_source(models))
    opened = [_open(model, options, input_size, seed) for model in models]
    shared = set.intersection(*(set(split.names) for _, split in opened))
    first = opened[0][1]
    rows = np.flatnonzero([name in shared for name in first.names])
    if not len(rows):
        raise InputError(
            f"No image of {options.data} is a test image of every model. Give --data images that "
            "none of them has seen."
        )
    names = [first.names[row] for row in rows[stratified(first.labels[rows], options.limit, seed)]]
    tested = [Tested(model, split, rows_of(split, names)) for model, split in opened]
    contents = [
        (
            each.own.digests[each.rows].tolist(),
            [each.model.classes[i] for i in each.own.labels[each.rows]],
        )
        for each in tested
    ]
    for model, content in zip(models, contents, strict=True):
        if content != contents[0]:
            raise InputError(
                f"{models[0].name} and {model.name} read other pixels or labels from the same "
                "files. Their data.bit_depth, or their columns of a label file, differ."
            )
    return tested


def rows_of(split: Split, names: Sequence[str]) -> np.ndarray:
    index = {name: row for row, name in enumerate(split.names)}
    return np.array([index[name] for name in names])


def _open(
    model: Entrant, options: ScoringOptions, input_size: int | None, seed: int
) -> tuple[Classifier, Split]:
    try:
        dataset = Dataset(options.data_settings(model.card["settings"]["data"]))
        subject = open_subject(model.folder, Description(), dataset, None, seed, input_size)
    except InputError as error:
        raise InputError(f"{model.name}: {error}") from None
    say(f"Model       {model.name}: " + f"\n{' ' * 12}".join(subject.data_notes))
    return subject.model, subject.split


def _common_source(models: list[Entrant]) -> str:
    sources = [model.card["settings"]["data"]["source"] for model in models]
    _agree(models, sources, "were trained on different data", "Give --data the images to score.")
    return sources[0]


def _agree(models: list[Entrant], values: list[str], complaint: str, advice: str) -> None:
    if len(set(values)) > 1:
        each = "; ".join(f"{m.name}: {value}" for m, value in zip(models, values, strict=True))
        raise InputError(f"The models {complaint} ({each}). {advice}")
