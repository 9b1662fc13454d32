"""Leaves images out of the splits until none has a copy in another."""

import numpy as np

from study.data.pool import Pool
from study.data.splits import Findings
from study.errors import InputError


class Separation:
    """Narrows each split's `rows` of the pool, and notes what was left out."""

    def __init__(self, pool: Pool, rows: dict[str, np.ndarray], findings: Findings) -> None:
        self.pool, self.rows, self.findings = pool, dict(rows), findings
        self.duplicates: dict[str, list[str]] = {}

    def protect_held_out(self, keys: np.ndarray) -> None:
        """Of the images that share a key, only those in test stay, or else those in validation."""
        held_out = keys[self.rows["test"]]
        for name in ("val", "train", "extra"):
            if (rows := self.rows.get(name)) is not None:
                self._keep(name, rows[~np.isin(keys[rows], held_out)], "a held-out one")
                if name == "val":
                    held_out = np.concatenate([held_out, keys[rows]])

    def drop_from_test(self) -> None:
        """Leaves out the test images that have a copy in any other split."""
        test = self.rows["test"]
        used = np.concatenate([rows for name, rows in self.rows.items() if name != "test"])
        if (copied := self.pool.copies_of(used)[test]).all():
            raise InputError(
                f"Every test image, such as {self.pool.names[test[0]]}, is a near-copy of one that "
                "is trained or validated on, so no score would be true. Start again in another "
                "--output, with data.copies: near, which keeps copies in one split."
            )
        self._keep("test", test[~copied], "one in another split")

    def count_once(self, name: str) -> None:
        self._keep(name, self.pool.each_once(self.rows[name]), "another")

    def drop_seen_from_test(self, seen: np.ndarray) -> None:
        test = self.rows["test"]
        if seen[test].all():
            raise InputError(
                "model.weights: that model was trained or validated on every test image, such as "
                f"{self.pool.names[test[0]]}. Give the data a test split that it has not seen."
            )
        self._drop_seen("test", seen[test])

    def drop_seen_from_val(self, seen: np.ndarray) -> None:
        """A class keeps its seen images if it has no others, since every class is validated."""
        labels, known = self.pool.labels[self.rows["val"]], seen[self.rows["val"]]
        self._drop_seen("val", known & np.isin(labels, labels[~known]))

    def _drop_seen(self, name: str, dropped: np.ndarray) -> None:
        if dropped.any():
            self.findings.seen_by_parent[name] = int(dropped.sum())
            self.rows[name] = self.rows[name][~dropped]

    def _keep(self, name: str, kept: np.ndarray, original: str) -> None:
        if copies := self.pool.named(np.setdiff1d(self.rows[name], kept)):
            if not len(kept):
                raise InputError(
                    f"Every image of the {name} split is a copy of {original}, such as "
                    f"{copies[0]}. Remove the copies, or set data.copies: exact if they are "
                    "distinct images."
                )
            self.duplicates.setdefault(name, []).extend(copies)
            self.rows[name] = kept
