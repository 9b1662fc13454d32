"""Reads every image of a split once, which proves it readable and gives its digest."""

import hashlib
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import PIL

from study import __version__
from study.data.images import LazyImages, UnreadableImages, usable_cores
from study.files import cache_folder, write_bytes
from study.processes import process_pool

BYTES_AT_ONCE = 2 << 20
# Fewer files than this are read before other processes or a cache could help.
MANY_FILES = 2000
SPOT_CHECKS = 32

Part = tuple[np.ndarray | None, np.ndarray] | UnreadableImages
"""The pixels if they are kept, and the digests."""


def digests_of(pixels: np.ndarray) -> np.ndarray:
    hashes = (hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8] for image in pixels)
    return np.frombuffer(b"".join(hashes), "<u8")


def scan(images: LazyImages, keep: bool) -> tuple[np.ndarray | LazyImages, np.ndarray]:
    """The images, decoded if they are to be kept, and their digests."""
    if keep or not _are_many_files(images) or not (stamp := _stamp(images)):
        return _read(images, keep)
    # A streamed split needs only its digests, which hold for as long as no file changes.
    names = "\0".join([str(images.size), images.resize, *images.originals])
    path = cache_folder() / "digests" / hashlib.sha256(os.fsencode(names)).hexdigest()
    with suppress(OSError):
        if (saved := path.read_bytes()).startswith(stamp) and len(saved) == 32 + 8 * len(images):
            digests = np.frombuffer(saved, "<u8", offset=32)
            # Another build of an image library can decode the same files differently.
            rows = np.linspace(0, len(images) - 1, SPOT_CHECKS).astype(int)
            if (digests_of(images[rows]) == digests[rows]).all():
                return images, digests
    _, digests = _read(images, keep)
    with suppress(OSError):  # A read-only cache costs only time.
        write_bytes(path, stamp + digests.tobytes())
    return images, digests


def _are_many_files(images: LazyImages) -> bool:
    return len(images) >= MANY_FILES and isinstance(images.originals[0], str)


def _stamp(images: LazyImages) -> bytes | None:
    """Changes with any file or the decoder. A copy can keep a file's mtime, but not its ctime."""
    stamp = hashlib.sha256(f"{__version__} {PIL.__version__}".encode())
    try:
        for file in map(os.stat, images.originals):
            stamp.update(b"%d %d %d," % (file.st_size, file.st_mtime_ns, file.st_ctime_ns))
    except OSError:
        return None  # Reading names every missing file.
    return stamp.digest()


def _read(images: LazyImages, keep: bool) -> tuple[np.ndarray | LazyImages, np.ndarray]:
    count, shape = len(images), (3, images.size, images.size)
    step = max(16, min(BYTES_AT_ONCE // int(np.prod(shape)), count // (4 * usable_cores())))
    chunks = [slice(start, start + step) for start in range(0, count, step)]
    kept = np.empty((count if keep else 0, *shape), np.uint8)
    digests, problems = np.empty(count, "<u8"), []
    with _parts(images, keep, chunks) as parts:
        for rows, part in zip(chunks, parts, strict=True):
            if isinstance(part, UnreadableImages):
                problems += part.problems
                continue
            pixels, digests[rows] = part
            if pixels is not None:
                kept[rows] = pixels
    if problems:
        raise UnreadableImages(problems)
    return kept if keep else images, digests


@contextmanager
def _parts(images: LazyImages, keep: bool, chunks: list[slice]) -> Iterator[Iterator[Part]]:
    # Much of a file's time is Python's, so processes beat threads. Forking is safe only on Linux.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not (can_fork and _are_many_files(images) and usable_cores() > 1):
        yield map(partial(_part, keep), map(images.select, chunks))
        return
    killed = "A process that read the images was killed, perhaps for lack of memory."
    with process_pool(usable_cores(), "fork", killed) as pool:
        yield pool.map(partial(_part, keep), map(replace(images, threaded=False).select, chunks))


def _part(keep: bool, images: LazyImages) -> Part:
    try:
        pixels = images[np.arange(len(images))]
    except UnreadableImages as error:
        return error
    return pixels if keep else None, digests_of(pixels)
