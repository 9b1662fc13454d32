"""Training, validation and test splits, ready to be read in batches."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from study.data.images import ImageFiles, UnreadableImages, usual_side
from study.data.sampling import stratified
from study.data.sources import SPLIT_FOLDERS, Listing, open_source
from study.errors import InputError
from study.settings.schema import DataSettings

MAX_CARVED = 5_000
MAX_BYTES_IN_MEMORY = 1 << 30


@dataclass(frozen=True)
class Split:
    pixels: np.ndarray | ImageFiles
    """N×3×H×W, as bytes or as floats from 0 to 1. Index it with an array."""
    labels: np.ndarray
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels and labels. Reading them all also proves every file readable."""
        digest, problems = hashlib.sha256(self.labels.astype(np.int64).tobytes()), []
        for start in range(0, len(self), 256):
            try:
                batch = self.pixels[np.arange(start, min(start + 256, len(self)))]
                digest.update(np.ascontiguousarray(batch).data)
            except UnreadableImages as error:
                problems += error.problems
        if problems:
            raise UnreadableImages(problems)
        return digest.hexdigest()


@dataclass(frozen=True)
class Splits:
    classes: list[str]
    train: Split
    val: Split
    test: Split
    carving: list[str] | None
    """The test images' names, if they were carved from the training images."""


class Dataset:
    """A source, divided into its splits. Nothing is decoded until a split is asked for."""

    def __init__(self, settings: DataSettings, only_to_test: bool = False) -> None:
        self.settings = settings
        self.source = open_source(settings.source)
        self.listings = dict(self.source.splits)
        is_named_test = Path(settings.source).name.lower() in SPLIT_FOLDERS["test"]
        if only_to_test and is_named_test and self.source.is_flat:
            self.listings = {"test": self.listings["train"]}
        self.classes = sorted(set(next(iter(self.listings.values())).classes))
        self.carving: list[str] | None = None
        if "train" in self.listings:
            self._carve_missing_splits()

    def _carve_missing_splits(self) -> None:
        count = min(MAX_CARVED, round(self.settings.holdout * len(self.listings["train"])))
        missing = [split for split in ("test", "val") if split not in self.listings]
        for done, split in enumerate(missing):
            train = self.listings["train"]
            # Each class keeps an image for training, and for a split still to be carved.
            spare = len(missing) - done
            taken = stratified(
                train.classes, max(count, len(self.classes)), self.settings.split_seed, spare
            )
            self.listings[split] = train.select(taken)
            self.listings["train"] = train.select(np.setdiff1d(np.arange(len(train)), taken))
        if "test" in missing:
            self.carving = self.listings["test"].names

    def carve_as_before(self, names: list[str]) -> None:
        """Test on the images that a model held out, if these are the files it was trained on.

        Carving afresh after any file was added or removed would take in its training images.
        """
        if self.carving is None:
            return
        pool, held_out = self.source.splits["train"], set(names)
        if rows := [row for row, name in enumerate(pool.names) if name in held_out]:
            self.listings = {"test": pool.select(np.array(rows))}

    @cached_property
    def usual_size(self) -> int:
        if self.source.pixels is not None:
            return self.source.pixels.shape[-1]
        return usual_side(self._paths(next(iter(self.listings.values()))))

    def splits(self, size: int, test_limit: int | None = None, seed: int = 0) -> Splits:
        """Everything that training needs, checked to be readable."""
        if len(self.classes) < 2:
            raise InputError(
                f"data.source: {self.settings.source} has only the class {self.classes[0]!r}. "
                "A classifier needs two or more class folders."
            )
        limits = {
            "train": (self.settings.train_limit, self.settings.split_seed),
            "val": (self.settings.val_limit, self.settings.split_seed),
            "test": (test_limit, seed),
        }
        splits, problems = [], []
        for name, (limit, limit_seed) in limits.items():
            try:
                splits.append(self.split(name, size, self.classes, limit, limit_seed))
            except UnreadableImages as error:
                problems += error.problems
        if problems:
            raise UnreadableImages(problems)
        train, val, test = splits
        return Splits(self.classes, train, val, test, self.carving)

    def split(
        self, name: str, size: int, classes: Sequence[str], limit: int | None, seed: int
    ) -> Split:
        listing = self.listings.get(name)
        if not listing:
            raise InputError(
                f"data.source: the {name} split of {self.settings.source} is empty. "
                f"Add a {name}/ folder, or give each class at least three images."
            )
        if unknown := sorted(set(listing.classes) - set(classes)):
            raise InputError(
                f"data.source: the {name} split of {self.settings.source} has classes that the "
                f"model is not trained on: {_some(unknown)}. Its classes are {_some(classes)}."
            )
        listing = listing.select(stratified(listing.classes, limit, seed))
        index = {label: position for position, label in enumerate(classes)}
        labels = np.array([index[label] for label in listing.classes], np.int64)
        split = Split(self._pixels(listing, size), labels, listing.names)
        _ = split.fingerprint
        return split

    def _pixels(self, listing: Listing, size: int) -> np.ndarray | ImageFiles:
        if self.source.pixels is not None:
            return _resized(self.source.pixels[[int(name) for name in listing.names]], size)
        files = ImageFiles(self._paths(listing), size)
        small = len(listing) * 3 * size**2 <= MAX_BYTES_IN_MEMORY
        return files[np.arange(len(listing))] if small else files

    def _paths(self, listing: Listing) -> list[str]:
        return [f"{self.source.folder}/{name}" for name in listing.names]


def _resized(pixels: np.ndarray, size: int) -> np.ndarray:
    if pixels.shape[-1] == size:
        return pixels
    images = (Image.fromarray(image.transpose(1, 2, 0)) for image in pixels)
    resized = [image.resize((size, size), Image.Resampling.BICUBIC) for image in images]
    return np.ascontiguousarray(np.array(resized).transpose(0, 3, 1, 2))


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
