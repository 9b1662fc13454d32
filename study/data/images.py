"""Decodes images into the picture that a person sees."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from study.data.bit_depth import with_eight_bits
from study.data.packed import File, open_file
from study.data.sketches import thumbnail, thumbnails_of
from study.errors import InputError, StudyError, cause
from study.settings.sections.data import Resize

MAX_PIXELS = 80_000_000
CROP_SHARE = 0.875
DRAFT_FACTOR = 4
"""A JPEG is decoded at a half, a quarter or an eighth while that leaves this many times `size`."""
MOST_CORES = 16
_UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    Image.DecompressionBombError,
)
# Pillow only warns of what is refused here, and nobody reads a warning from a thread.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def usable_cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min(MOST_CORES, len(allowed) or os.cpu_count() or 1)


def decode(
    source: File | Image.Image, size: int, resize: Resize = "whole", bit_depth: int = 16
) -> np.ndarray:
    """The image, upright and in RGB, as 3 × size × size bytes.

    In a file of more than 8 bits, the largest value of `bit_depth` is white.
    """
    return _fit(_open(source, size, bit_depth), size, resize)


def _open(path: File | Image.Image | np.ndarray, size: int, bit_depth: int) -> Image.Image:
    if isinstance(path, np.ndarray):
        return Image.fromarray(path)
    if isinstance(path, Image.Image):
        return rgb(with_eight_bits(path.copy(), "An image", bit_depth))
    with open_file(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"{file.width}×{file.height} is over {MAX_PIXELS:,} pixels")
        file.draft(None, (DRAFT_FACTOR * size,) * 2)
        return rgb(with_eight_bits(file, path, bit_depth))


def _fit(image: Image.Image, size: int, resize: Resize) -> np.ndarray:
    if resize == "whole":
        image = image.resize((size, size), Image.Resampling.BICUBIC)
    else:
        shorter = math.floor(size / CROP_SHARE)
        width, height = (int(shorter * side / min(image.size)) for side in image.size)
        if width * height > MAX_PIXELS:
            raise ValueError(f"{image.width}×{image.height} is too narrow to crop")
        left, top = round((width - size) / 2), round((height - size) / 2)
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        image = image.crop((left, top, left + size, top + size))
    return planes_of(image)


def planes_of(image: Image.Image) -> np.ndarray:
    """An RGB image as 3×H×W bytes. Pillow parts the colours faster than NumPy transposes them."""
    content = bytearray().join(image.tobytes("raw", colour) for colour in "RGB")
    return np.frombuffer(content, np.uint8).reshape(3, image.height, image.width)


def rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def sizes_of(paths: Sequence[File]) -> list[tuple[int, int]]:
    """Each file's width and height."""
    sizes = []
    for path in paths:
        try:
            with open_file(path) as image:
                sizes.append(image.size)
        except (InputError, StudyError):
            raise
        except _UNREADABLE:
            continue  # Decoding names every unreadable file at once.
    return sizes


def usual_side(sizes: list[tuple[int, int]]) -> int:
    return int(np.median([max(size) for size in sizes] or [224]))


class UnreadableImages(InputError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        listed = "\n  ".join(self.problems[:200])
        return f"Cannot read {len(self.problems):,} of the images. Repair or remove:\n  {listed}"


@dataclass(frozen=True)
class LazyImages:
    """Indexed like an array of images, but decoded and resized only when asked for."""

    originals: Any
    """An array of files, or of N×H×W×3 bytes."""
    size: int
    resize: Resize
    bit_depth: int = 16
    threaded: bool = True

    @classmethod
    def of(cls, pixels: Any) -> "LazyImages":
        """Takes N×3×H×W bytes too."""
        if isinstance(pixels, LazyImages):
            return pixels
        return cls(pixels.transpose(0, 2, 3, 1), pixels.shape[2], "whole")

    def __len__(self) -> int:
        return len(self.originals)

    def select(self, rows: np.ndarray) -> "LazyImages":
        return replace(self, originals=self.originals[rows])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.read(indices)

    def read(self, indices: np.ndarray, thumbnails: np.ndarray | None = None) -> np.ndarray:
        """Also fills in the `thumbnails`, which show the whole of each original."""
        originals = self.originals[indices]
        if thumbnails is not None and originals.ndim == 4:
            thumbnails[:], thumbnails = thumbnails_of(originals), None
        if originals.shape[1:3] == (self.size, self.size) and self.resize == "whole":
            return np.ascontiguousarray(originals.transpose(0, 3, 1, 2))
        pixels = np.empty((len(indices), 3, self.size, self.size), np.uint8)
        problems: list[str] = []

        def fill(row: int) -> None:
            try:
                with _named_if_unreadable(originals[row]):
                    image = _open(originals[row], self.size, self.bit_depth)
                    pixels[row] = _fit(image, self.size, self.resize)
            except UnreadableImages as error:
                problems.extend(error.problems)
            else:
                if thumbnails is not None:
                    thumbnails[row] = thumbnail(image)

        if self.threads > 1:
            with ThreadPoolExecutor(self.threads) as pool:
                list(pool.map(fill, range(len(indices))))
        else:
            list(map(fill, range(len(indices))))
        if problems:
            raise UnreadableImages(sorted(problems))
        return pixels

    def open(self, index: int) -> Image.Image:
        """Upright and in RGB, but not yet resized."""
        with _named_if_unreadable(self.originals[index]):
            return _open(self.originals[index], self.size, self.bit_depth)

    @property
    def are_files(self) -> bool:
        return len(self) > 0 and isinstance(self.originals[0], File)

    @cached_property
    def threads(self) -> int:
        """Tiny images spend their time in Python, where threads only get in each other's way."""
        if not self.threaded:
            return 1
        side = usual_side(sizes_of(self.originals[:1])) if self.are_files else 0
        return usable_cores() if max(side, self.size) > 64 else 1


@contextmanager
def _named_if_unreadable(original: object) -> Iterator[None]:
    try:
        yield
    except (InputError, StudyError):  # They name their own cause.
        raise
    except _UNREADABLE as error:
        raise UnreadableImages([f"{original} ({cause(error)})"]) from None
