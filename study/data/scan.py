"""Reads every image of a split once, which proves it readable and gives its digest and sketch."""

import hashlib
import math
import mmap
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import PIL

from study import __version__
from study.data.images import LazyImages, UnreadableImages, usable_cores
from study.data.packed import shards_of
from study.data.sketches import LENGTH, THUMBNAIL, sketches_of
from study.files import cache_folder, write_bytes
from study.processes import process_pool

BYTES_AT_ONCE = 2 << 20
# Fewer files than this are read before other processes or a cache could help.
MANY_FILES = 2000
SPOT_CHECKS = 32
_KILLED = "A process that read the images was killed, perhaps for lack of memory."


class Scan(NamedTuple):
    digests: np.ndarray
    """A hash of each image, as the model gets it."""
    sketches: np.ndarray


def digests_of(pixels: np.ndarray) -> np.ndarray:
    hashes = (hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8] for image in pixels)
    return np.frombuffer(b"".join(hashes), "<u8")


def scan(images: LazyImages, keep: bool) -> tuple[np.ndarray | LazyImages, Scan]:
    """The images, decoded if they are to be kept, and their digests and sketches."""
    if keep or not _are_many_files(images) or not (stamp := _stamp(images)):
        return _read(images, keep)
    # A streamed split needs only these, which hold for as long as no file changes.
    names = "\0".join(map(str, [images.size, images.resize, images.bit_depth, *images.originals]))
    path = cache_folder() / "digests" / hashlib.sha256(os.fsencode(names)).hexdigest()
    with suppress(OSError):
        saved, count = path.read_bytes(), len(images)
        if saved.startswith(stamp) and len(saved) == len(stamp) + (8 + LENGTH) * count:
            digests = np.frombuffer(saved, "<u8", count, len(stamp))
            sketches = np.frombuffer(saved, "i1", offset=len(stamp) + digests.nbytes)
            # Another build of an image library can decode the same files differently.
            rows = np.linspace(0, count - 1, SPOT_CHECKS).astype(int)
            if (digests_of(images[rows]) == digests[rows]).all():
                return images, Scan(digests, sketches.reshape(count, LENGTH))
    _, found = _read(images, keep)
    with suppress(OSError):  # A read-only cache costs only time.
        write_bytes(path, stamp + found.digests.tobytes() + found.sketches.tobytes())
    return images, found


def _are_many_files(images: LazyImages) -> bool:
    return len(images) >= MANY_FILES and images.are_files


def _stamp(images: LazyImages) -> bytes | None:
    """Changes with any file or the decoder. A copy can keep a file's mtime, but not its ctime."""
    stamp = hashlib.sha256(f"{__version__} {PIL.__version__}".encode())
    try:
        for shard in shards_of(images.originals):
            stamp.update(shard.stamp.encode())
        for file in (os.stat(path) for path in images.originals if isinstance(path, str)):  # noqa: PTH116 (faster)
            stamp.update(b"%d %d %d," % (file.st_size, file.st_mtime_ns, file.st_ctime_ns))
    except OSError:
        return None  # Reading names every missing file.
    return stamp.digest()


def _read(images: LazyImages, keep: bool) -> tuple[np.ndarray | LazyImages, Scan]:
    for shard in shards_of(images.originals if images.are_files else ()):
        shard.unpack()  # Here, or every forked process would.
    count, shape = len(images), (3, images.size, images.size)
    step = max(4, min(BYTES_AT_ONCE // math.prod(shape), 1024, count // (4 * usable_cores())))
    kept, digests = _shared((count if keep else 0, *shape), "u1"), _shared((count,), "<u8")
    sketches = _shared((count, LENGTH), "i1")

    def fill(images: LazyImages, start: int) -> list[str]:
        rows = np.arange(start, min(start + step, count))
        thumbnails = np.empty((len(rows), THUMBNAIL, THUMBNAIL, 3), np.uint8)
        try:
            pixels = images.read(rows, thumbnails)
        except UnreadableImages as error:
            return error.problems
        digests[rows], sketches[rows] = digests_of(pixels), sketches_of(thumbnails)
        if keep:
            kept[rows] = pixels
        return []

    # Much of a file's time is Python's, so processes beat threads. Forking is safe only on Linux.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    starts, work = range(0, count, step), partial(fill, replace(images, threaded=False))
    if can_fork and _are_many_files(images) and usable_cores() > 1:
        with process_pool(usable_cores(), "fork", lambda: work, _KILLED) as submit:
            found = [future.result() for future in list(map(submit, starts))]
    else:
        with ThreadPoolExecutor(images.threads) as pool:
            found = list(pool.map(work, starts))
    if problems := [problem for some in found for problem in some]:
        raise UnreadableImages(problems)
    return kept if keep else images, Scan(digests, sketches)


def _shared(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """An array that forked processes can fill in."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(1, size)))
