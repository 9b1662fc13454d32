"""Takes the splits that a source lacks out of its training images."""

from collections.abc import Sequence

import numpy as np

from study.data.sampling import stratified_groups
from study.settings.sections.data import DataSettings

MAX_CARVED = 5_000


def carved_count(split: str, images: int, settings: DataSettings) -> int:
    share = settings.val_holdout if split == "val" else None
    return min(MAX_CARVED, round((share or settings.holdout) * images))


def carve(
    labels: np.ndarray,
    groups: np.ndarray,
    missing: Sequence[str],
    settings: DataSettings,
    seen: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The rows of each missing split and of `train`. The images of one group stay together.

    Groups with an image that the starting model has `seen` are never tested on, and validate
    only in a class that has no others.
    """
    classes, seed = len(np.unique(labels)), settings.split_seed
    unseen = None if seen is None or not seen.any() else ~np.isin(groups, groups[seen])
    carved, left = {}, np.arange(len(labels))
    for done, split in enumerate(missing):
        count = max(classes, carved_count(split, len(labels), settings))
        # Each class keeps a group for training, and one for a split still to be carved.
        sample = labels[left].tolist(), groups[left].tolist(), count, seed, len(missing) - done
        taken = left[stratified_groups(*sample, None if unseen is None else unseen[left])]
        if unseen is not None and split == "val":
            usual = left[stratified_groups(*sample)]
            lacking = usual[~np.isin(labels[usual], labels[taken])]
            taken = np.union1d(taken, left[np.isin(groups[left], groups[lacking])])
        carved[split], left = taken, np.setdiff1d(left, taken)
    return carved | {"train": left}
