"""The images that a model and its parents were trained or validated on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from study.data.scan import scan
from study.data.splits import Split, Splits
from study.errors import InputError, cause
from study.files import replacing
from study.settings.sections.data import Resize

_RECORD = np.dtype([("size", "<u2"), ("resize", "S11"), ("bit_depth", "u1"), ("digest", "<u8")])


@dataclass(frozen=True, eq=False)
class Seen:
    records: np.ndarray

    @classmethod
    def of(cls, splits: Splits) -> "Seen":
        """The training, validation and extra images, and all that the splits inherited."""
        digests = np.concatenate([s.digests for s in (splits.train, splits.val, splits.extra) if s])
        size = splits.train.pixels[np.arange(1)].shape[-1]
        own = cls._from_digests(digests, size, splits.resize, splits.bit_depth)
        return own | splits.inherited if splits.inherited else own

    @classmethod
    def read(cls, path: Path, size: int, resize: Resize) -> "Seen":
        """`size` and `resize` are the model's, which the first format does not record."""
        try:
            records = np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} ({cause(error)}).") from None
        if records.dtype == _RECORD:
            return cls(records)
        return cls._from_digests(records, size, resize, 16)

    @classmethod
    def _from_digests(cls, digests: np.ndarray, size: int, resize: str, bit_depth: int) -> "Seen":
        records = np.zeros(len(digests), _RECORD)
        records[:] = size, resize, bit_depth, 0
        records["digest"] = digests
        return cls(records)

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            np.save(file, self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.unique(np.concatenate([self.records, other.records])))

    def holds(self, split: Split) -> np.ndarray:
        """For each image of the split, whether it was seen."""
        digests = [split.digests]
        if files := split.originals:
            ways = np.unique(self.records[["size", "resize", "bit_depth"]]).tolist()
            for size, resize, bit_depth in ways:
                other = replace(files, size=size, resize=resize.decode(), bit_depth=bit_depth)
                digests.append(scan(other, keep=False)[1])
        return np.isin(digests, self.records["digest"]).any(0)
