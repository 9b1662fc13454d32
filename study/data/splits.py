"""Training, validation and test splits, ready to be read in batches."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from study.data.images import LazyImages
from study.data.scan import digests_of
from study.settings.sections.data import Resize

if TYPE_CHECKING:
    from study.data.seen import Seen


@dataclass(frozen=True)
class Split:
    pixels: np.ndarray | LazyImages
    """N×3×H×W, as bytes or as floats from 0 to 1. Index it with an array."""
    labels: np.ndarray
    names: Sequence[str]
    scanned: np.ndarray | None = None
    """The digests, if a pass over the files has found them."""
    originals: LazyImages | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: np.ndarray) -> "Split":
        if len(rows) == len(self):
            return self
        pixels = self.pixels
        pixels = pixels.select(rows) if isinstance(pixels, LazyImages) else pixels[rows]
        names = self.names and [self.names[row] for row in rows.tolist()]
        originals = self.originals and self.originals.select(rows)
        return Split(pixels, self.labels[rows], names, self.digests[rows], originals)

    @cached_property
    def digests(self) -> np.ndarray:
        """A hash of each image's pixels."""
        if self.scanned is not None:
            return self.scanned
        assert isinstance(self.pixels, np.ndarray)
        return digests_of(self.pixels)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all pixels and labels."""
        content = self.labels.astype("<i8").tobytes() + self.digests.tobytes()
        return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Splits:
    classes: list[str]
    train: Split
    val: Split
    test: Split
    extra: Split | None = None
    carving: list[str] | None = None
    """The test images' names, if they were carved from the training images."""
    duplicates: dict[str, list[str]] = field(default_factory=dict)
    """By split, the images that were left out because a held-out split has them too."""
    resize: Resize = "whole"
    bit_depth: int = 16
    inherited: "Seen | None" = None

    def facts(self) -> dict[str, Any]:
        """What a result should say of the images that it came from."""
        named = {"train": self.train, "val": self.val, "test": self.test, "extra": self.extra}
        splits = {name: split for name, split in named.items() if split}
        return {
            "images": {name: len(split) for name, split in splits.items()},
            "sha256": {name: split.fingerprint for name, split in splits.items()},
            "duplicates_left_out": {name: len(names) for name, names in self.duplicates.items()},
        }
