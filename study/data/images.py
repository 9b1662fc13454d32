"""Decodes images into the picture that a person sees."""

import math
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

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
    """The image, upright and in RGB, as 3 × size × size bytes."""
    with Image.open(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"{file.width}×{file.height} is over {MAX_PIXELS:,} pixels")
        # A JPEG can be decoded at a fraction of its size, for a fraction of the time.
        file.draft(None, (4 * size, 4 * size))
        ImageOps.exif_transpose(file, in_place=True)
        return _fit(_rgb(file, bit_depth), size, resize)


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


def _rgb(image: Image.Image, bit_depth: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255 instead of scaling them.
        values, white = np.asarray(image), 1 if image.mode == "F" else 2**bit_depth - 1
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits")
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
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
        originals = self.originals[indices]
        if originals.shape[1:3] == (self.size, self.size) and self.resize == "whole":
            return np.ascontiguousarray(originals.transpose(0, 3, 1, 2))
        pixels = np.empty((len(indices), 3, self.size, self.size), np.uint8)
        problems = []

        def fill(rows: np.ndarray) -> None:
            for row in rows:
                try:
                    pixels[row] = self._read(originals[row])
                except _UNREADABLE as error:
                    problems.append(f"{originals[row]} ({cause(error)})")

        threads = usable_cores() if self.threaded and self._gains_from_threads else 1
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(indices)), threads)))
        if problems:
            raise UnreadableImages(sorted(problems))
        return pixels

    def _read(self, original: str | np.ndarray) -> np.ndarray:
        if isinstance(original, str):
            return decode(original, self.size, self.resize, self.bit_depth)
        return _fit(Image.fromarray(original), self.size, self.resize)

    @property
    def _gains_from_threads(self) -> bool:
        """Tiny images spend their time in Python, where threads only get in each other's way."""
        first = self.originals[0]
        return self.size > 64 or (isinstance(first, str) and usual_side(sizes_of([first])) > 64)
