"""Finds the images that are copies of each other, in about linear time.

Two images are near-copies if their sketches are close, and also far closer to each other than
either is to its other neighbours. The second test keeps look-alikes, such as scans, apart.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from study.data.sketches import FLIPS, LENGTH

# Distances are between sketches of length 1.
FARTHEST = 0.25
ROUNDING = 0.005
# A copy lies within this share of the distance to that nearest neighbour. The later, stricter
# entries are for an image with so many copies that they are all of its first neighbours.
SHARE_BY_NEIGHBOUR = {12: 0.35, 48: 0.18, 250: 0.15}
MOST_NEIGHBOURS = max(SHARE_BY_NEIGHBOUR)
TREES, LEAF = 8, 128
# Up to this many images, every pair is compared.
FEW = 2048
_PAIRS_AT_ONCE = 1 << 17


def classmates_of(labels: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """For each image, how many others its class has, up to the most that `copy_groups` uses."""
    distinct = np.unique(digests, return_index=True)[1]
    sizes = np.bincount(labels[distinct], minlength=labels.max() + 1)
    return (sizes[labels] - 1).clip(2, MOST_NEIGHBOURS).astype(np.uint8)


def copy_groups(
    digests: np.ndarray,
    sketches: np.ndarray,
    classmates: np.ndarray,
    distinct: np.ndarray | None = None,
) -> np.ndarray:
    """For each image, a number that it shares with its copies.

    An image is measured against no more neighbours than it has classmates, or else a small class
    of look-alikes would pass for one image. `distinct` marks images known not to copy each other.
    """
    _, first, same = np.unique(digests, return_index=True, return_inverse=True)
    rows = np.sort(first)
    rows = rows[sketches[rows].any(1)]
    pairs = rows[_near_pairs(sketches[rows], classmates[rows])]
    if distinct is not None:
        pairs = pairs[:, ~distinct[pairs].all(0)]
    return _components(len(first), same[pairs])[same]


def joined(groups: np.ndarray, keys: Sequence[str]) -> np.ndarray:
    """The groups, after joining those whose images share a key."""
    first: dict[str, int] = {}
    partners = [first.setdefault(*each) for each in zip(keys, groups.tolist(), strict=True)]
    return _components(groups.max() + 1, np.stack([groups, partners]))[groups]


def _components(count: int, pairs: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return connected_components(graph, directed=False)[1]


def _near_pairs(sketches: np.ndarray, classmates: np.ndarray) -> np.ndarray:
    """The near-copies as 2×N rows: not every pair, but enough to connect each group."""
    if len(sketches) < 2:
        return np.empty((2, 0), int)
    reach = np.full(len(sketches), FARTHEST, np.float32)
    pairs, gaps = [], []
    for leaves in _leaves(sketches):
        cosines = _cosines(sketches[leaves])
        np.minimum.at(reach, leaves.ravel(), _reach(cosines, classmates[leaves]).ravel())
        # Each image proposes its nearest earlier one, so the pairs of a large group stay few.
        cosines *= np.tri(leaves.shape[1], k=-1, dtype=np.float32)
        nearest = cosines.argmax(2)
        gap = _distance(np.take_along_axis(cosines, nearest[..., None], 2)[..., 0]) + ROUNDING
        close = gap < reach[leaves]
        pairs.append(np.stack([leaves[close], np.take_along_axis(leaves, nearest, 1)[close]]))
        gaps.append(gap[close])
    proposed = np.hstack(pairs)
    return proposed[:, np.hstack(gaps) < reach[proposed].min(0)]


def _reach(cosines: np.ndarray, classmates: np.ndarray) -> np.ndarray:
    """How far from each image a copy may lie, judging by the others in its leaf."""
    by_nearness, reaches = np.sort(cosines)[..., ::-1], []
    for neighbour, share in SHARE_BY_NEIGHBOUR.items():
        place = classmates.clip(max=min(neighbour, cosines.shape[1] - 1))[..., None]
        reaches.append(share * _distance(np.take_along_axis(by_nearness, place, 2)[..., 0]))
    return np.max(reaches, 0)


def _cosines(sketches: np.ndarray) -> np.ndarray:
    """Between every two sketches of each leaf, under the flip that brings them closest."""
    units = _units(sketches)
    others = np.ascontiguousarray(units.swapaxes(1, 2))
    cosines = units @ others
    for flip in FLIPS[1:]:
        np.maximum(cosines, (units * flip) @ others, out=cosines)
    return cosines


def _leaves(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """Batches of leaves, which are equal sets of similar images, from random projection trees.

    A tree halves every node at its median, so that no leaf grows when many images look alike.
    """
    if (count := len(sketches)) <= FEW:
        yield np.arange(count)[None]
        return
    depth, random = round(math.log2(count / LEAF)), np.random.default_rng(0)
    size = math.ceil(count / 2**depth)
    for _ in range(TREES):
        directions = random.standard_normal((depth, LENGTH), np.float32)
        parts = np.array_split(sketches, math.ceil(count / 4096))
        places = np.hstack([directions @ _without_flips(part).T for part in parts])
        # A few images are entered twice, so that the leaves are equal.
        nodes = np.resize(random.permutation(count), (1, size * 2**depth))
        for along in places:
            half = nodes.shape[1] // 2
            nodes = np.take_along_axis(nodes, along[nodes].argpartition(half), 1).reshape(-1, half)
        yield from np.array_split(np.sort(nodes), math.ceil(nodes.size * size / _PAIRS_AT_ONCE))


def _without_flips(sketches: np.ndarray) -> np.ndarray:
    units = _units(sketches)
    return np.maximum(units, units * FLIPS.min(0))


def _units(sketches: np.ndarray) -> np.ndarray:
    vectors = sketches.astype(np.float32)
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]


def _distance(cosines: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))
