"""Training, validation and test splits, ready to be read in batches."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from study.data.images import LazyImages
from study.data.scan import Scan, digests_of, scan
from study.settings.sections.data import Resize

if TYPE_CHECKING:
    from study.data.seen import Seen
    from study.data.spool import Spooled


@dataclass(frozen=True)
class Split:
    pixels: "np.ndarray | LazyImages | Spooled"
    """N×3×H×W, as bytes or as floats from 0 to 1. Index it with an array."""
    labels: np.ndarray
    names: Sequence[str]
    scanned: Scan | None = None
    """The digests and sketches, if a pass over the images has found them."""
    originals: LazyImages | None = None
    """Lets the images be read again at another size, while the splits are being made."""

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: np.ndarray) -> "Split":
        """`rows` are in rising order."""
        if len(rows) == len(self):
            return self
        originals = self.originals and self.originals.select(rows)
        if originals is not None and self.pixels is self.originals:
            pixels: np.ndarray | LazyImages | Spooled = originals
        elif not isinstance(self.pixels, np.ndarray):
            pixels = self.pixels.select(rows)
        else:
            pixels = self.pixels[rows]
        names = self.names and [self.names[row] for row in rows.tolist()]
        scanned = self.scanned and Scan(self.digests[rows], self.sketches[rows])
        return Split(pixels, self.labels[rows], names, scanned, originals)

    def followed_by(self, other: "Split") -> "Split":
        """Both are from one source, and still have their originals."""
        assert self.originals and other.originals
        both = np.concatenate([self.originals.originals, other.originals.originals])
        files = replace(self.originals, originals=both)
        decoded = [s.pixels for s in (self, other) if isinstance(s.pixels, np.ndarray)]
        return Split(
            np.concatenate(decoded) if len(decoded) == 2 else files,
            np.concatenate([self.labels, other.labels]),
            [*self.names, *other.names],
            Scan(
                np.concatenate([self.digests, other.digests]),
                np.concatenate([self.sketches, other.sketches]),
            ),
            files,
        )

    @cached_property
    def digests(self) -> np.ndarray:
        """A hash of each image's pixels."""
        if self.scanned:
            return self.scanned.digests
        assert isinstance(self.pixels, np.ndarray)
        return digests_of(self.pixels)

    @cached_property
    def sketches(self) -> np.ndarray:
        if self.scanned:
            return self.scanned.sketches
        assert isinstance(self.pixels, np.ndarray)
        pixels = self.pixels if self.pixels.dtype == np.uint8 else (self.pixels * 255).round()
        return scan(LazyImages.of(pixels.astype(np.uint8)), keep=False)[1].sketches

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all pixels and labels."""
        content = self.labels.astype("<i8").tobytes() + self.digests.tobytes()
        return hashlib.sha256(content).hexdigest()


@dataclass
class Findings:
    """What came to light while the splits were made."""

    notes: list[str] = field(default_factory=list)
    """How the source was read, and which of its files were passed over."""
    copies: int = 0
    """How many images are copies or near-copies of an earlier one."""
    conflicts: list[str] = field(default_factory=list)
    """For each image that has copies in several classes, two of their names."""
    before_limit: dict[str, int] = field(default_factory=dict)
    """How many images each held-out split had, before its limit."""
    seen_by_parent: dict[str, int] = field(default_factory=dict)
    """By held-out split, how many images were left out because the starting model saw them."""
    validated_again: int = 0
    """How many such images stay in the validation split, since their classes have no others."""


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
    """By split, the images that were left out as copies."""
    resize: Resize = "whole"
    bit_depth: int = 16
    """What scaled the files that have more than 8 bits. It is 8 if none was found."""
    inherited: "Seen | None" = None
    """What the starting model and its parents saw."""
    unseen: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The digests of the test images before any limit, once checked for near-copies."""
    findings: Findings = field(default_factory=Findings)
    trains_on_val: bool = False
    """Whether `train` holds the images of `val` too, whose scores are then not held-out ones."""

    def facts(self) -> dict[str, Any]:
        """What a result should say of the images that it came from."""
        named = {"train": self.train, "val": self.val, "test": self.test, "extra": self.extra}
        splits = {name: split for name, split in named.items() if split}
        return {
            "images": {name: len(split) for name, split in splits.items()},
            "sha256": {name: split.fingerprint for name, split in splits.items()},
            "duplicates_left_out": {name: len(names) for name, names in self.duplicates.items()},
        } | ({"trained_on_validation": True} if self.trains_on_val else {})
