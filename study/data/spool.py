"""Holds what a `Dataset` or `DataLoader` gave in one pass, to be read again in any order."""

import tempfile
import weakref
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from study.data.items import as_planes, items_of
from study.data.scan import Scan, digests_of
from study.data.splits import Split
from study.errors import InputError

MOST_BYTES_IN_MEMORY = 128 << 20


@dataclass(frozen=True)
class Spooled:
    """Indexed like an array of images."""

    file: IO[bytes]
    starts: np.ndarray
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, rows: np.ndarray) -> "Spooled":
        return replace(self, starts=self.starts[rows])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = []
        for start in self.starts[rows].tolist():
            self.file.seek(start)
            image = np.lib.format.read_array(self.file)
            images.append(image if image.dtype == self.dtype else image / np.float32(255))
        return np.stack(images)


def spool(data: Any) -> Split:
    """One pass fixes each image, even under a shuffling loader or a random transform."""
    file = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115 (the split keeps it)
    starts, labels, digests, first = [], [], [], None
    for image, label in items_of(data):
        planes = as_planes(image)
        first = planes if first is None else first
        if (planes.shape, planes.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"The images must be of one size and type, but one is {first.dtype} {first.shape} "
                f"and another {planes.dtype} {planes.shape}. Resize them in the transform."
            )
        if isinstance(label, str):
            raise InputError(f"labels must be whole numbers, from 0, but one is {label!r}.")
        starts.append(file.tell())
        labels.append(label)
        digests.append(digests_of(planes[None])[0])
        np.lib.format.write_array(file, np.ascontiguousarray(_smallest(planes)))
    if first is None:
        raise InputError(f"The {type(data).__name__} gives no images.")
    pixels = Spooled(file, np.array(starts), first.dtype)
    weakref.finalize(pixels, file.close)
    scanned = Scan(np.array(digests, "<u8"), np.empty((len(digests), 0), np.int8))
    return Split(pixels, np.array(labels, np.int64), (), scanned)


def _smallest(planes: np.ndarray) -> np.ndarray:
    """Floats that were made from bytes are kept as those."""
    if planes.dtype == np.uint8:
        return planes
    narrow = np.rint(planes * 255).astype(np.uint8)
    return narrow if (narrow / np.float32(255) == planes).all() else planes
