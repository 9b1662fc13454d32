"""The model that `study.evaluate` attacks, with its test images."""

from dataclasses import dataclass
from pathlib import Path

import torch
from timm.models import split_model_name_tag

from study.data.dataset import Dataset
from study.data.scored import images_to_score
from study.data.splits import Split
from study.models.class_names import read_class_names
from study.models.classifier import Classifier
from study.models.folder import load_model, read_card, read_seen
from study.models.foreign import Description, foreign_model


@dataclass(frozen=True)
class Subject:
    model: Classifier
    split: Split
    model_notes: list[str]
    data_notes: list[str]
    is_as_trained: bool
    """Whether its data, classes and preprocessing are known to be those of its training."""


def open_subject(
    folder: Path | None,
    given: Description,
    dataset: Dataset,
    limit: int | None,
    seed: int,
    input_size: int | None = None,
) -> Subject:
    """`folder` is the model folder that holds the weights, if one does.

    With `input_size`, its model takes images of that side, and resizes them inside.
    """
    if not folder:
        model, notes = foreign_model(given, dataset)
        split, lines = images_to_score(
            dataset, model.image_size, model.classes, limit, seed, None, None
        )
        return Subject(model, split, notes, lines, is_as_trained=False)

    card, model = read_card(folder), load_model(folder)
    names = {split_model_name_tag(n)[0] for n in (given.name, model.architecture.name) if n}
    is_rebuilt = len(names) > 1 or given.image_size not in (None, model.image_size)
    if is_rebuilt:
        model = foreign_model(given, dataset)[0]
    else:
        _override(model, given, dataset)
    if input_size:
        model = model.taking(input_size)
    carved, reading = card.get("carved_test_split"), card["preprocessing"]
    split, lines = images_to_score(
        dataset,
        model.image_size,
        model.classes,
        limit,
        seed,
        read_seen(folder, dataset.settings.source),
        carved,
        reading["bit_depth"],
    )
    has_own_data = (
        dataset.settings.source == card["settings"]["data"]["source"]
        or split.fingerprint == card["data"]["sha256"]["test"]
        or set(split.names) <= set(carved or ())
    )
    is_changed = is_rebuilt or given.classes or given.mean or given.std
    return Subject(model, split, [], lines, has_own_data and not is_changed)


def _override(model: Classifier, given: Description, dataset: Dataset) -> None:
    if given.classes:
        model.classes = read_class_names(given.classes, len(model.classes), dataset.classes)
    for own, wanted in ((model.mean, given.mean), (model.std, given.std)):
        if wanted:
            own.copy_(torch.tensor(wanted).view_as(own))
