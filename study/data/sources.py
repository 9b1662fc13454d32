"""What a source holds, before any image is decoded."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from study.data.packed import File
from study.errors import some

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
SPLITS_BY_SPELLING = {word: split for split, words in SPLIT_NAMES.items() for word in words}
IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "avif bmp gif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)
_VERSION = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")


def photo_of(name: str) -> str:
    """The same for every version of a photo in a Roboflow export, however it was augmented."""
    return _VERSION.sub("", name)


def describe_conflicts(conflicts: list[str]) -> str:
    return f"Conflicting labels on copies of {len(conflicts):,} of the images: {some(conflicts, 2)}"


@dataclass(frozen=True)
class Listing:
    """Images by name, with their class names."""

    names: list[str]
    classes: list[str]
    groups: list[str] | None = None
    """Images of one group, such as a patient, stay in one split."""

    def __len__(self) -> int:
        return len(self.names)

    def select(self, indices: np.ndarray) -> "Listing":
        rows = indices.tolist()
        return Listing(
            [self.names[row] for row in rows],
            [self.classes[row] for row in rows],
            self.groups and [self.groups[row] for row in rows],
        )


def listings(images: Iterable[tuple[str, str, str, str]]) -> dict[str, Listing]:
    """By split, from each image's name, class, group and split. The last two may be empty."""
    rows = defaultdict(list)
    for name, label, group, split in images:
        rows[split or "train"].append((name, label, group))
    splits = {}
    for split in filter(rows.get, SPLIT_NAMES):
        names, classes, groups = map(list, zip(*rows[split], strict=True))
        # An image with no group is one of its own.
        own = [group or f"/{name}" for name, group in zip(names, groups, strict=True)]
        splits[split] = Listing(names, classes, own if any(groups) else None)
    return splits


@dataclass(frozen=True)
class Source:
    splits: dict[str, Listing]
    """The splits that the source comes with."""
    folder: Path | None = None
    """Names are paths from this folder..."""
    files: dict[str, File] | None = None
    """...or stand for these, which its Parquet files hold or name..."""
    pixels: np.ndarray | None = None
    """...or else row numbers of this array of N×H×W×3 bytes."""
    classes: list[str] | None = None
    """Their order, if the source has one of its own."""
    passed_over: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    note: str = ""
    """What else a user should know of how it was read."""
    is_flat: bool = False
    """Whether the source names no splits."""
    is_benchmark: bool = False
    """Whether its test split is an official one, which stays whole."""
    has_no_copies: bool = False
    """Whether every image is known to be an original."""

    def notes(self) -> list[str]:
        """Lines that say how it was read, and what was not."""
        lines = [self.note] if self.note else []
        if files := self.passed_over:
            lines.append(f"Passed over {len(files):,} (no class's image): {some(files, 3)}")
        if masks := self.masks:
            lines.append(f"Passed over {len(masks):,} masks of other images: {some(masks, 3)}")
        return lines

    def originals(self, listing: Listing) -> np.ndarray:
        """The listed images' pixels, or their paths."""
        if self.pixels is not None:
            is_whole = len(listing) == len(self.pixels)
            return self.pixels if is_whole else self.pixels[list(map(int, listing.names))]
        if self.files:
            return np.array([self.files[name] for name in listing.names], object)
        folder = str(self.folder)
        return np.array([os.path.join(folder, name) for name in listing.names], object)  # noqa: PTH118 (many times faster)
