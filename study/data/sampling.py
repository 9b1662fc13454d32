"""Seeded samples that keep the classes' proportions."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np


def stratified(
    classes: Sequence[object] | np.ndarray,
    count: int | None,
    seed: int,
    spare: int = 0,
    allowed: np.ndarray | None = None,
) -> np.ndarray:
    """The sorted indices of `count` images, leaving at least `spare` in each class.

    Every class gets an image before any gets a second, so that rare classes are scored too.
    Only `allowed` images are taken, and no class makes up for others by more than its own share.
    """
    if count is None and not spare:
        return np.arange(len(classes))
    _, labels, sizes = np.unique(np.asarray(classes), return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    barred = np.zeros(len(labels), bool) if allowed is None else ~allowed
    order = shuffled[np.lexsort((barred[shuffled], labels[shuffled]))]
    size = sizes[labels[order]]
    place = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[labels[order]]
    # Taking images by how far through their class they are fills all classes at the same rate.
    turn = np.where(place == 0, 0, (place + 0.5) / size)
    is_open = (place < size - spare) & ~barred[order]
    if count and barred.any():
        is_open &= turn <= 2 * count / len(labels)
    order, turn = order[is_open], turn[is_open]
    return np.sort(order[np.lexsort((np.argsort(shuffled)[order], turn))][:count])


def stratified_groups(
    classes: Sequence[Any],
    groups: Sequence[Hashable],
    count: int,
    seed: int,
    spare: int,
    allowed: np.ndarray | None = None,
) -> np.ndarray:
    """The indices of about `count` images, in whole groups. A group counts as its rarest class."""
    sizes, rarest = Counter(classes), dict[Hashable, Any]()
    for name, group in zip(classes, groups, strict=True):
        if (sizes[name], name) < (sizes[other := rarest.setdefault(group, name)], other):
            rarest[group] = name
    names, kinds = list(rarest), list(rarest.values())
    if allowed is not None:
        allowed = np.array(list(dict(zip(groups, allowed.tolist(), strict=True)).values()))
    wanted = max(round(count * len(names) / max(1, len(groups))), len(set(kinds)))
    taken = {names[index] for index in stratified(kinds, wanted, seed, spare, allowed)}
    return np.flatnonzero([group in taken for group in groups])
