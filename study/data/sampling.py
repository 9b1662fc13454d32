"""Seeded samples that keep the classes' proportions."""

from collections.abc import Sequence

import numpy as np


def stratified(
    classes: Sequence[object] | np.ndarray, count: int | None, seed: int, spare: int = 0
) -> np.ndarray:
    """The sorted indices of `count` images, leaving at least `spare` in each class.

    Every class gets an image before any gets a second, so that rare classes are scored too.
    """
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
