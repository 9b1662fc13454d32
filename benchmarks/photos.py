"""Folders of made-up JPEG files. They repeat, which neither reading nor training minds."""

import io
from pathlib import Path

import numpy as np
from PIL import Image


def write_splits(folder: Path, count: int, shape: tuple[int, int]) -> Path:
    """`count` training images of ten classes, and 100 each for validation and test."""
    generator = np.random.default_rng(0)
    for split, size in {"train": count, "val": 100, "test": 100}.items():
        contents = [_jpeg(generator, shape) for _ in range(100)]
        for label in range(10):
            (parent := folder / split / f"class{label}").mkdir(parents=True)
            for number in range(label, size, 10):
                (parent / f"{number}.jpg").write_bytes(contents[number % 100])
    return folder


def _jpeg(generator: np.random.Generator, shape: tuple[int, int]) -> bytes:
    coarse = Image.fromarray(generator.integers(0, 256, (30, 40, 3), np.uint8))
    coarse.resize(shape).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()
