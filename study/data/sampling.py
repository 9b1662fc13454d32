"""Seeded samples that keep the classes' proportions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np


def stratified(
    classes: Sequence[object] | np.ndarray, count: int | None, seed: int, spare: int = 0
) -> np.ndarray:
    """The sorted indices of `count` images, leaving at least `spare` in each class.

    Every class gets an image before any gets a second, so that rare classes are scored too.
    """
    if count is None and not spare:
        return np.arange(len(classes))
    _, labels, sizes = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    size = sizes[labels[order]]
    place = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[labels[order]]
    # Taking images by how far through their class they are fills all classes at the same rate.
    turn = np.where(place == 0, 0, (place + 0.5) / size)
    allowed = place < size - spare
    order, turn = order[allowed], turn[allowed]
    return np.sort(order[np.lexsort((np.argsort(shuffled)[order], turn))][:count])


def stratified_groups(
    classes: Sequence[str], groups: Sequence[str], count: int, seed: int, spare: int
) -> np.ndarray:
    """The indices of about `count` images, in whole groups. A group counts as its rarest class."""
    sizes, rarest = Counter(classes), dict[str, str]()
    for name, group in zip(classes, groups, strict=True):
        rarest[group] = min(name, rarest.get(group, name), key=lambda each: (sizes[each], each))
    names, kinds = list(rarest), list(rarest.values())
    wanted = max(round(count * len(names) / len(groups)), len(set(kinds)))
    taken = {names[index] for index in stratified(kinds, wanted, seed, spare)}
    return np.flatnonzero([group in taken for group in groups])
