"""The images that a model and its parents were trained or validated on."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from study.data.bit_depth import TooFewBits
from study.data.copies import MOST_NEIGHBOURS, classmates_of, copy_groups
from study.data.scan import scan
from study.data.sketches import LENGTH
from study.data.splits import Split, Splits
from study.errors import InputError, cause
from study.files import replacing
from study.settings.sections.data import Resize

# A row of seen.npy. The first format is a plain array of digests.
_RECORD = np.dtype(
    [
        ("digest", "<u8"),
        ("size", "<u2"),
        ("cropped", "?"),
        ("bit_depth", "u1"),
        ("sketch", "i1", LENGTH),
        ("classmates", "u1"),  # 0 where the sketch is not known.
        ("seen", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class Seen:
    records: np.ndarray
    unseen: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The digests of the model's own test images, which were checked when it was trained.

    What counts as a near-copy depends a little on the images around it. With these, a later
    evaluation does not judge them again, and so scores the same ones.
    """

    @classmethod
    def of(cls, splits: Splits) -> "Seen":
        """The training, validation and extra images, and all that the splits inherited."""
        val = None if splits.trains_on_val else splits.val
        used = [split for split in (splits.train, val, splits.extra) if split]
        size = splits.val.pixels[np.arange(1)].shape[-1]
        own = cls(_sketched(used, size, splits.resize, splits.bit_depth))
        return cls((own | splits.inherited if splits.inherited else own).records, splits.unseen)

    @classmethod
    def read(cls, path: Path, size: int, resize: Resize) -> "Seen":
        """`size` and `resize` are the model's, which the first format does not record."""
        try:
            with path.open("rb") as file:
                rows = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # A damaged header fails in many ways.
            raise InputError(f"Cannot read {path} ({cause(error)}).") from None
        if rows.ndim != 1 or rows.dtype not in (_RECORD, _RECORD["digest"]):
            raise InputError(f"{path} is no list of a model's images that this version can read.")
        if rows.dtype == _RECORD:
            return cls(rows[rows["seen"]], rows["digest"][~rows["seen"]])
        return cls(_records(rows, size, resize, 16))

    def write(self, path: Path) -> None:
        unseen = np.zeros(len(self.unseen), _RECORD)
        unseen["digest"] = self.unseen
        with replacing(path) as file:
            np.save(file, np.concatenate([self.records, unseen]))

    def __len__(self) -> int:
        return len(self.records)

    def __or__(self, other: "Seen") -> "Seen":
        both = np.concatenate([self.records, other.records])
        both = both[np.argsort(both["classmates"] == 0, kind="stable")]  # Sketched ones win.
        first = np.unique(both["digest"], return_index=True)[1]
        return Seen(both[np.sort(first)], np.intersect1d(self.unseen, other.unseen))

    @property
    def lacks_sketches(self) -> bool:
        return not self.records["classmates"].all()

    def without_sketches(self) -> "Seen":
        """Only hashes, from which no image can be told."""
        records = self.records.copy()
        records["sketch"], records["classmates"] = 0, 0
        return Seen(records, self.unseen)

    def with_sketches_from(self, split: Split) -> "Seen":
        """Also knows the near-copies of the seen images that are in this split."""
        known = split.select(np.flatnonzero(self.holds(split, near=False)))
        if not known or not (files := split.originals):
            return self
        found = Seen(_sketched([known], files.size, files.resize, files.bit_depth))
        return Seen((found | self).records, self.unseen)

    def holds(self, split: Split, near: bool = True) -> np.ndarray:
        """For each image of the split, whether it was seen, or (if `near`) a near-copy of it."""
        digests = np.stack([split.digests, *self._digests_as_seen(split)])
        exact: np.ndarray = np.any(np.isin(digests, self.records["digest"]), axis=0)
        settled = exact | np.isin(digests, self.unseen).any(0)
        if not near or settled.all():
            return exact
        groups = copy_groups(
            np.concatenate([self.records["digest"], split.digests]),
            np.concatenate([self.records["sketch"], split.sketches]),
            np.concatenate([self.records["classmates"], np.full(len(split), MOST_NEIGHBOURS)]),
        )
        return np.where(settled, exact, np.isin(groups[len(self) :], groups[: len(self)]))

    def held_out(self, split: Split) -> np.ndarray:
        """For each image of the split, whether it is one of the model's own test images."""
        found = np.isin([split.digests, *self._digests_as_seen(split)], self.unseen)
        return np.logical_or.reduce(found)

    def _digests_as_seen(self, split: Split) -> list[np.ndarray]:
        """The split's digests under each other way in which seen images were decoded."""
        if not (files := split.originals):
            return []
        found, own = [], (files.size, files.resize == "center_crop", files.bit_depth)
        ways = set(self.records[["size", "cropped", "bit_depth"]].tolist())
        for size, cropped, bit_depth in ways - {own}:
            resize: Resize = "center_crop" if cropped else "whole"
            with suppress(TooFewBits):  # These are other files than that model had.
                other = replace(files, size=size, resize=resize, bit_depth=bit_depth)
                found.append(scan(other, keep=False)[1].digests)
        return found


def _records(digests: np.ndarray, size: int, resize: Resize, bit_depth: int) -> np.ndarray:
    records = np.zeros(len(digests), _RECORD)
    records["digest"], records["seen"] = digests, True
    records[["size", "cropped", "bit_depth"]] = size, resize == "center_crop", bit_depth
    return records


def _sketched(splits: list[Split], size: int, resize: Resize, bit_depth: int) -> np.ndarray:
    records = _records(np.concatenate([s.digests for s in splits]), size, resize, bit_depth)
    records["sketch"] = np.concatenate([split.sketches for split in splits])
    labels = np.concatenate([split.labels for split in splits])
    records["classmates"] = classmates_of(labels, records["digest"])
    return records
