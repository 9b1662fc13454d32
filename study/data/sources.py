"""What a source holds, before any image is decoded."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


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


@dataclass(frozen=True)
class Source:
    splits: dict[str, Listing]
    """The splits that the source comes with."""
    folder: Path | None = None
    """Names are paths from this folder..."""
    pixels: np.ndarray | None = None
    """...or else row numbers of this array of N×H×W×3 bytes."""
    classes: list[str] | None = None
    """Their order, if the source has one of its own."""
    passed_over: tuple[str, ...] = ()
    note: str = ""
    """What else a user should know of how it was read."""
    is_flat: bool = False
    """Whether the source names no splits."""

    def originals(self, listing: Listing) -> np.ndarray:
        """The listed images' pixels, or their paths."""
        if self.pixels is not None:
            is_whole = len(listing) == len(self.pixels)
            return self.pixels if is_whole else self.pixels[list(map(int, listing.names))]
        folder = str(self.folder)
        return np.array([os.path.join(folder, name) for name in listing.names], object)  # noqa: PTH118 (many times faster)
