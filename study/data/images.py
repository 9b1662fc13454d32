"""Decodes image files into the picture that a person sees."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from study.errors import InputError, cause

MAX_PIXELS = 80_000_000
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def decode(path: str, size: int) -> np.ndarray:
    """The whole image, upright and in RGB, as 3 × size × size bytes."""
    with Image.open(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"{file.width}×{file.height} is over {MAX_PIXELS:,} pixels")
        ImageOps.exif_transpose(file, in_place=True)
        image = _rgb(file).resize((size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).transpose(2, 0, 1)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255 instead of scaling them.
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits")
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def usual_side(paths: Sequence[str]) -> int:
    """The median longer side of an even sample of the files."""
    sides = []
    for path in paths[:: max(1, len(paths) // 200)]:
        try:
            with Image.open(path) as image:
                sides.append(max(image.size))
        except _UNREADABLE:
            continue  # Decoding names every unreadable file at once.
    return int(np.median(sides or [224]))


class UnreadableImages(InputError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        listed = "\n  ".join(self.problems[:200])
        return f"Cannot read {len(self.problems):,} of the images. Repair or remove:\n  {listed}"


@dataclass(frozen=True)
class ImageFiles:
    """Files that are indexed like an array of images, and decoded when asked for."""

    paths: Sequence[str]
    size: int

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(indices), 3, self.size, self.size), np.uint8)
        problems = []

        def fill(rows: np.ndarray) -> None:
            for row in rows:
                path = self.paths[indices[row]]
                try:
                    pixels[row] = decode(path, self.size)
                except _UNREADABLE as error:
                    problems.append(f"{path} ({cause(error)})")

        # Tiny images spend their time in Python, where threads only get in each other's way.
        threads = 1 if self.size <= 64 else min(8, os.cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(indices)), threads)))
        if problems:
            raise UnreadableImages(sorted(problems))
        return pixels
