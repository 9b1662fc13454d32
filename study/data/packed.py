"""Images that are kept inside Parquet files, read one at a time and in any order."""

import hashlib
import io
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from study.errors import InputError, StudyError, cause
from study.files import cache_folder, replacing

_ROWS_AT_ONCE = 32
_unpacking = threading.Lock()


class Shard:
    """One file's column of encoded images.

    Parquet gives a row only with the hundreds around it. So the column is held in memory, or
    else copied once to the cache, behind a table of where each image starts.
    """

    def __init__(self, path: Path, column: str, rows: int, in_memory: bool) -> None:
        self.path, self.column, self.rows, self.in_memory = path, column, rows, in_memory
        file = path.stat()
        state = f"{path} {column} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns}"
        self.stamp = hashlib.sha256(os.fsencode(state)).hexdigest()
        self._held: list[bytes] = []

    def unpack(self) -> None:
        """Each node does so for itself, unless they share the cache."""
        with _unpacking:
            if self.in_memory:
                self._held = self._held or list(self._contents())
            elif not self._copy.exists():
                try:
                    self._write_copy()
                except OSError as error:
                    raise StudyError(
                        f"Cannot unpack {self.path} ({cause(error)}). Point XDG_CACHE_HOME at a "
                        "folder with room for a copy of its images."
                    ) from None

    def read(self, row: int) -> bytes:
        if not (self._held if self.in_memory else self._copy.exists()):
            self.unpack()
        if self.in_memory:
            return self._held[row]
        with self._copy.open("rb", buffering=0) as file:
            file.seek(8 * row)
            start, end = struct.unpack("<2q", file.read(16))
            file.seek(start)
            return file.read(end - start)

    @property
    def _copy(self) -> Path:
        return cache_folder() / "parquet" / self.stamp

    def _write_copy(self) -> None:
        with replacing(self._copy) as file:
            start = file.seek(8 * (self.rows + 1))
            bounds = np.cumsum([start, *map(file.write, self._contents())])
            file.seek(0)
            file.write(bounds.astype("<i8").tobytes())

    def _contents(self) -> Iterator[bytes]:
        import pyarrow.parquet  # A saved model loads without it.

        try:
            with pyarrow.parquet.ParquetFile(
                self.path, buffer_size=1 << 20, pre_buffer=False
            ) as file:
                for batch in file.iter_batches(_ROWS_AT_ONCE, None, [self.column], False):
                    for cell in batch[0].to_pylist():
                        yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
        except (OSError, pyarrow.ArrowException) as error:
            raise InputError(f"Cannot read {self.path} ({cause(error)}).") from None


@dataclass(frozen=True, slots=True)
class Packed:
    """Stands in the place of an image file's path."""

    shard: Shard
    row: int

    def __str__(self) -> str:
        return f"{self.shard.path}#{self.row}"


File = str | Packed


def open_file(file: File) -> ImageFile.ImageFile:
    if isinstance(file, str):
        return Image.open(file)
    if not (content := file.shard.read(file.row)):
        raise ValueError("the row holds no image")
    return Image.open(io.BytesIO(content))


def shards_of(files: Iterable[object]) -> list[Shard]:
    return list(dict.fromkeys(file.shard for file in files if isinstance(file, Packed)))
