"""A source of images: what it lists, and reading any part of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from study.data.bit_depth import DEPTHS, TooFewBits
from study.data.carving import carve
from study.data.copies import joined
from study.data.extra import open_extra
from study.data.images import LazyImages, UnreadableImages, sizes_of
from study.data.opening import open_source
from study.data.packed import Packed, shards_of
from study.data.pool import Pool
from study.data.sampling import stratified
from study.data.scan import scan
from study.data.seen import Seen
from study.data.separation import Separation
from study.data.sources import Listing, Source, photo_of
from study.data.splits import Findings, Split, Splits
from study.errors import InputError, some
from study.settings.sections.data import DataSettings

T = TypeVar("T")
_TRAINS_ON_VAL = "Training includes {:,} validation images, so validation scores are not held-out."


class Dataset:
    """Nothing is decoded until images are asked for."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.source = open_source(settings)
        self._first = next(iter(self.source.splits.values()))
        self.classes = self.source.classes or sorted(set(self._first.classes))
        self.bit_depth: int = settings.bit_depth or DEPTHS[0]
        """Unless it is set, it rises whenever a file is found to need more."""
        self._missing = [name for name in ("test", "val") if name not in self.source.splits]
        self._carvings: dict[Seen | None, dict[str, np.ndarray]] = {}

    @cached_property
    def sizes(self) -> list[tuple[int, int]]:
        """The width and height of a sample of the images."""
        if (pixels := self.source.pixels) is not None:
            return [(pixels.shape[2], pixels.shape[1])]
        # Studies from before near-copies were merged took their image size from this sample.
        merges = self.settings.copies != "test_only" or "train" not in self.source.splits
        listing = self._first if merges else self.carved_by_name()["train"]
        sample = listing.select(np.arange(0, len(listing), max(1, len(listing) // 200)))
        files = self.source.originals(sample)
        few = shards_of(files)[:4]  # A look into a Parquet file unpacks all of it.
        return sizes_of([f for f in files if not isinstance(f, Packed) or f.shard in few])

    def splits(
        self, size: int, test_limit: int | None = None, seed: int = 0, inherited: Seen | None = None
    ) -> Splits:
        """Everything that training needs, checked to be readable.

        `inherited` is what the starting model saw, which is never tested on.
        """
        settings, source = self.settings, self.source
        pool = self._read_pool(size)
        seen = pool.seen_by(inherited)
        seen_or_copy = pool.copies_of(seen)
        rows = self._divide(pool, seen_or_copy, inherited)
        carving = pool.named(rows["test"]) if "test" in self._missing else None

        copies = len(pool.groups) - len(np.unique(pool.groups))
        findings = Findings(source.notes(), copies, pool.conflicts(self.classes))
        kept = Separation(pool, rows, findings)
        if settings.copies == "test_only":
            kept.protect_held_out(pool.digests)
        else:
            kept.protect_held_out(pool.groups)
            kept.drop_seen_from_val(seen_or_copy)
            kept.count_once("val")
        kept.drop_seen_from_test(seen if source.is_benchmark else seen_or_copy)
        if not source.is_benchmark:
            kept.drop_from_test()
            kept.count_once("test")

        rows = dict(kept.rows)
        findings.before_limit = {name: len(rows[name]) for name in ("val", "test")}
        rows["test"] = self._sample(pool, rows["test"], test_limit, seed)
        rows["val"] = self._sample(pool, rows["val"], settings.val_limit, settings.split_seed)
        findings.validated_again = int(seen_or_copy[rows["val"]].sum())
        splits = {name: pool.select(name, chosen) for name, chosen in rows.items()}
        if settings.train_on_validation:
            # val_limit only saves time, unless the training images are limited too.
            added = (rows if settings.train_limit else kept.rows)["val"]
            splits["train"] = splits["train"].followed_by(pool.select("val", added))
            findings.notes.append(_TRAINS_ON_VAL.format(len(added)))
        # Resized crops are cut from the originals, whatever data.memory_mib allows.
        streamed = ["train", "extra"] if settings.augment == "resized_crop_flip" else []
        undecoded = [isinstance(splits[name].pixels, LazyImages) for name in ("train", "test")]
        if source.folder and all(undecoded):
            streamed.append("test")  # Nothing needs them yet, so they are not decoded again now.
        return Splits(
            self.classes,
            **{name: self.stored(split, name in streamed) for name, split in splits.items()},
            carving=carving,
            duplicates=kept.duplicates,
            resize=settings.resize,
            bit_depth=self.bit_depth,
            inherited=inherited,
            unseen=pool.digests[kept.rows["test"] if pool.near else []],
            findings=findings,
            trains_on_val=settings.train_on_validation,
        )

    def carved_by_name(self) -> dict[str, Listing]:
        """Every split, with the missing ones carved without a look at the images."""
        train = self._listing("train", self.source.splits)
        groups = np.unique(train.groups or train.names, return_inverse=True)[1]
        carved = carve(_labels(train, self.classes), groups, self._missing, self.settings)
        return self.source.splits | {name: train.select(rows) for name, rows in carved.items()}

    def read(
        self, listing: Listing, size: int, classes: Sequence[str], source: Source | None = None
    ) -> Split:
        """The listed images, checked to be readable. Call it through `at_one_bit_depth`."""
        originals = (source or self.source).originals(listing)
        images = LazyImages(originals, size, self.settings.resize, self.bit_depth)
        # What is read may still be divided, and its parts would otherwise be decoded twice.
        pixels, scanned = scan(images, keep=self._fits_in_memory(images, 1.5))
        return Split(pixels, _labels(listing, classes), listing.names, scanned, images)

    def at_one_bit_depth(self, read: Callable[[], T]) -> T:
        """Starts `read` again with more bits whenever a file needs them, at most four times."""
        while True:
            try:
                return read()
            except TooFewBits as error:
                if self.settings.bit_depth:
                    raise
                self.bit_depth = error.needed

    def stored(self, split: Split, streamed: bool = False) -> Split:
        """A finished split: in memory if it is small enough, or else streamed."""
        pixels, files = split.pixels, split.originals
        assert files is not None
        if streamed or not self._fits_in_memory(files):
            pixels = files
        elif isinstance(pixels, LazyImages):
            pixels = scan(files, keep=True)[0]
        return replace(split, pixels=pixels, originals=None)

    def _read_pool(self, size: int) -> Pool:
        """Held-out splits are read whole, since a later evaluation may use all of them."""
        settings = self.settings
        if len(set(self._first.classes)) < 2:
            raise InputError(
                f"data.source: {settings.source} has only the class {self._first.classes[0]!r}. "
                "A classifier needs two or more classes."
            )
        given = self.carved_by_name() if settings.copies == "test_only" else self.source.splits
        names = [name for name in ("test", "val") if name in given]
        parts = {name: (self._listing(name, given), self.source) for name in [*names, "train"]}
        if len(names) == 2:  # Nothing is left to carve, so images past the limit need no reading.
            chosen = stratified(given["train"].classes, settings.train_limit, settings.split_seed)
            parts["train"] = given["train"].select(chosen), self.source
        distinct = list(parts) if self.source.has_no_copies else []
        if settings.extra:
            extra = open_extra(Path(settings.extra), self.classes, settings)
            check_classes(f"data.extra: {settings.extra}", extra.splits["train"], self.classes)
            parts["extra"] = extra.splits["train"], extra
        splits = self.at_one_bit_depth(lambda: self._read_all(parts, size))
        return Pool(splits, settings.copies != "exact", distinct)

    def _read_all(self, parts: dict[str, tuple[Listing, Source]], size: int) -> dict[str, Split]:
        """Every unreadable file is named at once."""
        splits, problems = {}, []
        for name, (listing, source) in parts.items():
            try:
                splits[name] = self.read(listing, size, self.classes, source)
            except UnreadableImages as error:
                problems += error.problems
        if problems:
            raise UnreadableImages(problems)
        return splits

    def _divide(self, pool: Pool, seen: np.ndarray, parent: Seen | None) -> dict[str, np.ndarray]:
        """Each split's rows of the pool."""
        settings, rows = self.settings, pool.rows
        if not (missing := [name for name in ("test", "val") if name not in rows]):
            return rows
        if parent not in self._carvings:  # Every image size of a study gets the same splits.
            listing, train = self.source.splits["train"], rows["train"]
            groups = joined(
                pool.groups[train], listing.groups or list(map(photo_of, listing.names))
            )
            # The copies of a given split's images will be left out, so they are not carved.
            is_free = ~pool.copies_of(np.arange(train[0]))[train]
            free = train[is_free]
            carved = carve(pool.labels[free], groups[is_free], missing, settings, seen[free])
            self._carvings[parent] = {name: free[carved[name]] for name in missing}
        rows = rows | self._carvings[parent]
        for name in missing:
            if not len(rows[name]):
                raise self._too_few(name, "that model.weights has not seen" * bool(seen.any()))
            rows["train"] = np.setdiff1d(rows["train"], rows[name])
        rows["train"] = self._sample(pool, rows["train"], settings.train_limit, settings.split_seed)
        return rows

    def _sample(self, pool: Pool, rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
        return rows[stratified(pool.labels[rows], limit, seed)]

    def _listing(self, name: str, listings: dict[str, Listing]) -> Listing:
        if not (listing := listings.get(name)):
            raise self._too_few(name)
        where = f"data.source: the {name} split of {self.settings.source}"
        check_classes(where, listing, self.classes)
        return listing

    def _too_few(self, name: str, which: str = "") -> InputError:
        unit = "groups" if self._first.groups else "images"
        return InputError(
            f"data.source: the {name} split of {self.settings.source} is empty. Add a {name} "
            f"split, or give each class at least three {unit} {which or 'that are not copies'}."
        )

    def _fits_in_memory(self, images: LazyImages, allowance: float = 1) -> bool:
        return len(images) * 3 * images.size**2 <= allowance * self.settings.memory_mib * 2**20


def check_classes(where: str, listing: Listing, classes: Sequence[str]) -> None:
    if unknown := sorted(set(listing.classes) - set(classes)):
        raise InputError(
            f"{where} has classes that the model is not trained on: "
            f"{some(map(repr, unknown), 12)}. Its classes are {some(map(repr, classes), 12)}."
        )


def _labels(listing: Listing, classes: Sequence[str]) -> np.ndarray:
    index = {label: position for position, label in enumerate(classes)}
    return np.array([index[label] for label in listing.classes], np.int64)
