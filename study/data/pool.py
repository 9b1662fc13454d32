"""The images of several splits as one list of rows, with the copies among them."""

from collections.abc import Sequence

import numpy as np

from study.data.copies import classmates_of, copy_groups
from study.data.seen import Seen
from study.data.splits import Split


class Pool:
    def __init__(self, parts: dict[str, Split], near: bool, distinct: Sequence[str] = ()) -> None:
        """`near`: near-copies count too. The images of the `distinct` parts have none."""
        self.parts, self.near = parts, near
        self.names = [name for split in parts.values() for name in split.names]
        self.labels = np.concatenate([split.labels for split in parts.values()])
        self.digests = np.concatenate([split.digests for split in parts.values()])
        sizes = [len(split) for split in parts.values()]
        rows = np.split(np.arange(len(self.labels)), np.cumsum(sizes)[:-1])
        self.rows = dict(zip(parts, rows, strict=True))
        self.groups = copy_groups(
            self.digests,
            np.concatenate([split.sketches for split in parts.values()]) * near,
            classmates_of(self.labels, self.digests),
            np.repeat([name in distinct for name in parts], sizes),
        )
        """A number that an image shares with its copies."""

    def select(self, part: str, rows: np.ndarray) -> Split:
        """A split that the source lacks is carved from `train`."""
        part = part if part in self.parts else "train"
        return self.parts[part].select(rows - self.rows[part][0])

    def named(self, rows: np.ndarray) -> list[str]:
        return [self.names[row] for row in rows.tolist()]

    def seen_by(self, seen: Seen | None) -> np.ndarray:
        """For each row, whether that model saw it. Extra images are never held out, so not them."""
        known = np.zeros(len(self.labels), bool)
        for name, split in self.parts.items():
            if seen and name != "extra":
                known[self.rows[name]] = seen.holds(split, self.near)
        return known

    def copies_of(self, marked: np.ndarray) -> np.ndarray:
        """For each row, whether it is one of the marked rows or a copy of one."""
        return np.isin(self.groups, self.groups[marked])

    def each_once(self, rows: np.ndarray) -> np.ndarray:
        return np.sort(rows[np.unique(self.groups[rows], return_index=True)[1]])

    def conflicts(self, classes: Sequence[str]) -> list[str]:
        """For each image that has copies in several classes, two of them."""
        _, first, group = np.unique(self.groups, return_index=True, return_inverse=True)
        others = self.each_once(np.flatnonzero(self.labels != self.labels[first[group]]))
        return [
            " and ".join(f"{self.names[row]} ({classes[self.labels[row]]})" for row in pair)
            for pair in zip(first[group[others]], others, strict=True)
        ]
