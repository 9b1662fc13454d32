"""Decodes images into the picture that a person sees."""

import math
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from study.data.bit_depth import TooFewBits, with_eight_bits
from study.data.sketches import thumbnail, thumbnails_of
from study.errors import InputError, cause
from study.settings.sections.data import Resize

MAX_PIXELS = 80_000_000
CROP_SHARE = 0.875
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


def decode(path: str, size: int, resize: Resize = "whole", bit_depth: int = 16) -> np.ndarray:
    """The image, upright and in RGB, as 3 × size × size bytes.

    In a file of more than 8 bits, the largest value of `bit_depth` is white.
    """
    return _fit(_open(path, size, bit_depth), size, resize)


def _open(path: str, size: int, bit_depth: int) -> Image.Image:
    with Image.open(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"{file.width}×{file.height} is over {MAX_PIXELS:,} pixels")
        # A JPEG can be decoded at a fraction of its size, for a fraction of the time.
        file.draft(None, (4 * size, 4 * size))
        return _rgb(with_eight_bits(file, path, bit_depth))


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
    return np.asarray(image).transpose(2, 0, 1)


def _rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def sizes_of(paths: Sequence[str]) -> list[tuple[int, int]]:
    """Each file's width and height."""
    sizes = []
    for path in paths:
        try:
            with Image.open(path) as image:
                sizes.append(image.size)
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
    """An array of paths, or of N×H×W×3 bytes."""
    size: int
    resize: Resize
    bit_depth: int = 16
    threaded: bool = True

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
        problems = []

        def fill(rows: np.ndarray) -> None:
            for row in rows:
                try:
                    image = self._image(originals[row])
                    pixels[row] = _fit(image, self.size, self.resize)
                    if thumbnails is not None:
                        thumbnails[row] = thumbnail(image)
                except TooFewBits:
                    raise
                except _UNREADABLE as error:
                    problems.append(f"{originals[row]} ({cause(error)})")

        threads = usable_cores() if self.threaded and self._gains_from_threads else 1
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(indices)), threads)))
        if problems:
            raise UnreadableImages(sorted(problems))
        return pixels

    def _image(self, original: str | np.ndarray) -> Image.Image:
        if isinstance(original, str):
            return _open(original, self.size, self.bit_depth)
        return Image.fromarray(original)

    @property
    def _gains_from_threads(self) -> bool:
        """Tiny images spend their time in Python, where threads only get in each other's way."""
        first = self.originals[0]
        return self.size > 64 or (isinstance(first, str) and usual_side(sizes_of([first])) > 64)
