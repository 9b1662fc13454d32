"""Chooses the images on which a finished model is attacked."""

from collections.abc import Sequence

import numpy as np

from study.data.dataset import Dataset
from study.data.sampling import stratified
from study.data.seen import Seen
from study.data.splits import Split
from study.errors import InputError, some


def images_to_score(
    dataset: Dataset,
    size: int,
    classes: Sequence[str],
    limit: int | None,
    seed: int,
    seen: Seen | None,
    carved: list[str] | None,
    bit_depth: int | None = None,
) -> tuple[Split, list[str]]:
    """The images, and lines to print about them. `seen` is None for someone else's weights.

    `bit_depth` is the one that the model was trained with, or else the data set's.
    """
    source = dataset.source
    if seen is None:
        name = "train" if source.is_flat else "test" if "test" in source.splits else "val"
        if name not in source.splits:
            raise InputError(f"{dataset.settings.source} has only training images.")
        dataset.listings = {"test": source.splits[name]}
    else:
        dataset.carve_as_before(carved or [])
    split = dataset.split("test", size, classes, None, seed)
    lines = []
    if seen is not None:
        if (known := seen.holds(split)).all():
            raise InputError(
                "The model was trained or validated on every one of these images, such as "
                f"{split.names[0]}. Give --data images that it has not seen."
            )
        if known.any():
            lines.append(
                f"{known.sum():,} more are left out: the model was trained or validated on them."
            )
        split = split.select(np.flatnonzero(~known))
    split = split.select(stratified(np.array(classes)[split.labels], limit, seed))
    if skipped := source.passed_over:
        lines.append(f"Passed over {len(skipped):,}: {some(skipped, 3)}")
    return split, [f"{len(split):,} test images", *lines]
