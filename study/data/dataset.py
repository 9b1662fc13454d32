"""Divides a source into its splits, and keeps held-out images out of training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from study.data.extra import open_extra
from study.data.folders import open_folder
from study.data.images import LazyImages, UnreadableImages, sizes_of
from study.data.named import open_named
from study.data.sampling import stratified, stratified_groups
from study.data.scan import scan
from study.data.seen import Seen
from study.data.sources import SPLIT_NAMES, Listing, Source
from study.data.splits import Split, Splits
from study.data.table import open_table
from study.errors import InputError, some
from study.settings.sections.data import BUILT_IN_SOURCES, DataSettings

MAX_CARVED = 5_000


def open_source(settings: DataSettings) -> Source:
    if settings.source in BUILT_IN_SOURCES:
        return open_named(settings.source, settings.root)
    path = Path(settings.source)
    return open_folder(path) if path.is_dir() else open_table(path)


class Dataset:
    """A source, divided into its splits. Nothing is decoded until a split is asked for."""

    def __init__(self, settings: DataSettings, only_to_test: bool = False) -> None:
        self.settings = settings
        self.source = open_source(settings)
        self.listings = dict(self.source.splits)
        is_named_test = Path(settings.source).stem.lower() in SPLIT_NAMES["test"]
        if only_to_test and is_named_test and self.source.is_flat:
            self.listings = {"test": self.listings["train"]}
        self.classes = self.source.classes or sorted(set(self._first_listing().classes))
        self.carving: list[str] | None = None
        if "train" in self.listings:
            self._carve_missing_splits()

    def _first_listing(self) -> Listing:
        return next(iter(self.listings.values()))

    def _carve_missing_splits(self) -> None:
        count = min(MAX_CARVED, round(self.settings.holdout * len(self.listings["train"])))
        count, seed = max(count, len(self.classes)), self.settings.split_seed
        missing = [split for split in ("test", "val") if split not in self.listings]
        for done, split in enumerate(missing):
            train = self.listings["train"]
            # Each class keeps an image for training, and for a split still to be carved.
            spare = len(missing) - done
            if train.groups:
                taken = stratified_groups(train.classes, train.groups, count, seed, spare)
            else:
                taken = stratified(train.classes, count, seed, spare)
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
    def sizes(self) -> list[tuple[int, int]]:
        """The width and height of a sample of the images."""
        if (pixels := self.source.pixels) is not None:
            return [(pixels.shape[2], pixels.shape[1])]
        listing = self._first_listing()
        sample = listing.select(np.arange(0, len(listing), max(1, len(listing) // 200)))
        return sizes_of(list(self.source.originals(sample)))

    def split(
        self, name: str, size: int, classes: Sequence[str], limit: int | None, seed: int
    ) -> Split:
        """One split, checked to be readable."""
        listing = self._listing(name, classes)
        listing = listing.select(stratified(listing.classes, limit, seed))
        return self._decode(self.source, listing, size, classes)

    def splits(
        self, size: int, test_limit: int | None = None, seed: int = 0, inherited: Seen | None = None
    ) -> Splits:
        """Everything that training needs, checked to be readable."""
        settings = self.settings
        if len(self.classes) < 2:
            raise InputError(
                f"data.source: {settings.source} has only the class {self.classes[0]!r}. "
                "A classifier needs two or more classes."
            )
        # The held-out splits are read whole, since a later evaluation may use all of them.
        whole = self._decode_all(size)
        if inherited:
            whole["test"] = whole["test"].select(np.flatnonzero(~inherited.holds(whole["test"])))
        splits, duplicates, held_out = {}, {}, np.empty(0, np.uint64)
        for name, split in whole.items():
            repeated = np.isin(split.digests, held_out)
            if repeated.all():
                raise InputError(
                    f"Every image of the {name} split is identical to a held-out one at "
                    f"{size}×{size}, such as {split.names[0]}. Remove the copies."
                )
            if repeated.any():
                duplicates[name] = [split.names[row] for row in np.flatnonzero(repeated).tolist()]
            splits[name] = split.select(np.flatnonzero(~repeated))
            if name in ("test", "val"):
                held_out = np.concatenate([held_out, split.digests])
        limits = {"test": (test_limit, seed), "val": (settings.val_limit, settings.split_seed)}
        for name, (limit, limit_seed) in limits.items():
            classes = np.array(self.classes)[splits[name].labels]
            splits[name] = self._kept(splits[name].select(stratified(classes, limit, limit_seed)))
        return Splits(
            self.classes,
            **splits,
            carving=self.carving,
            duplicates=duplicates,
            resize=settings.resize,
            inherited=inherited,
        )

    def _decode_all(self, size: int) -> dict[str, Split]:
        """The held-out splits come first. Every unreadable file is named at once."""
        settings = self.settings
        listings = {name: self._listing(name, self.classes) for name in SPLIT_NAMES}
        chosen = stratified(listings["train"].classes, settings.train_limit, settings.split_seed)
        listings["train"] = listings["train"].select(chosen)
        parts = {name: (self.source, listings[name]) for name in ("test", "val", "train")}
        if settings.extra:
            extra = open_extra(Path(settings.extra), self.classes)
            _check_classes(f"data.extra: {settings.extra}", extra.splits["train"], self.classes)
            parts["extra"] = extra, extra.splits["train"]
        splits, problems = {}, []
        for name, (source, listing) in parts.items():
            try:
                splits[name] = self._decode(source, listing, size, self.classes)
            except UnreadableImages as error:
                problems += error.problems
        if problems:
            raise UnreadableImages(problems)
        return splits

    def _listing(self, name: str, classes: Sequence[str]) -> Listing:
        where = f"data.source: the {name} split of {self.settings.source}"
        if not (listing := self.listings.get(name)):
            unit = "groups" if self._first_listing().groups else "images"
            raise InputError(
                f"{where} is empty. Add a {name} split, or give each class at least three {unit}."
            )
        _check_classes(where, listing, classes)
        return listing

    def _decode(self, source: Source, listing: Listing, size: int, classes: Sequence[str]) -> Split:
        index = {label: position for position, label in enumerate(classes)}
        labels = np.array([index[label] for label in listing.classes], np.int64)
        images = LazyImages(source.originals(listing), size, self.settings.resize)
        pixels, digests = scan(images, keep=self._fits_in_memory(images))
        return Split(pixels, labels, listing.names, digests, images)

    def _kept(self, split: Split) -> Split:
        """The split in memory, if a limit has made it small enough."""
        if isinstance(split.pixels, LazyImages) and self._fits_in_memory(split.pixels):
            return replace(split, pixels=scan(split.pixels, keep=True)[0])
        return split

    def _fits_in_memory(self, images: LazyImages) -> bool:
        return len(images) * 3 * images.size**2 <= self.settings.memory_mib * 2**20


def _check_classes(where: str, listing: Listing, classes: Sequence[str]) -> None:
    if unknown := sorted(set(listing.classes) - set(classes)):
        raise InputError(
            f"{where} has classes that the model is not trained on: "
            f"{some(map(repr, unknown), 12)}. Its classes are {some(map(repr, classes), 12)}."
        )
