"""Augmentations of N×3×H×W bytes. Their randomness comes from their arguments alone."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

_GREY = (128, 128, 128)
# RandAugment's operations, each with its arguments at a level from -1 to 1.
_STRENGTHS: dict[str, Callable[[float], tuple[float, ...]]] = {
    **dict.fromkeys(("AutoContrast", "Equalize", "Invert"), lambda level: ()),
    **dict.fromkeys(
        ("Color", "Contrast", "Brightness", "Sharpness"), lambda level: (1 + 0.9 * level,)
    ),
    **dict.fromkeys(("ShearX", "ShearY"), lambda level: (0.3 * level,)),
    **dict.fromkeys(("TranslateXRel", "TranslateYRel"), lambda level: (0.45 * level,)),
    "Rotate": lambda level: (30 * level,),
    "Posterize": lambda level: (4 - int(4 * abs(level)),),
    "Solarize": lambda level: (256 - int(256 * abs(level)),),
    "SolarizeAdd": lambda level: (int(110 * abs(level)),),
}


def crop_and_flip(pixels: np.ndarray, draws: np.ndarray, kind: str) -> np.ndarray:
    """`kind` is `data.augment`, and `draws` has three numbers from 0 to 1 for each image."""
    size, reflects = pixels.shape[-1], kind.startswith("shift")
    margin = max(1, size // (16 if reflects else 8))
    margins = [(0, 0), (0, 0), (margin, margin), (margin, margin)]
    padded = np.pad(pixels, margins, "reflect" if reflects else "constant")
    top, left = (draws[:, :2] * (2 * margin + 1)).astype(int).T
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    pixels = np.ascontiguousarray(windows[np.arange(len(pixels)), :, top, left])
    flipped = kind.endswith("flip") & (draws[:, 2] < 0.5)
    pixels[flipped] = pixels[flipped][..., ::-1]
    return pixels


def rand_augment(pixels: np.ndarray, seeds: np.ndarray, magnitude: int) -> np.ndarray:
    """timm's `rand-mM-n2-mstd0.5-inc1`. Its own transform draws from the global generators,
    which other threads use too."""
    from timm.data.auto_augment import NAME_TO_OP

    operations: dict[str, Any] = NAME_TO_OP
    names, images = list(_STRENGTHS), []
    for pixel, seed in zip(pixels, seeds.tolist(), strict=True):
        image, chance = Image.fromarray(pixel.transpose(1, 2, 0)), random.Random(seed)
        for name in chance.choices(names, k=2):
            if chance.random() < 0.5:
                level = min(max(chance.gauss(magnitude, 0.5) / 10, 0), 1) * chance.choice((-1, 1))
                resample = chance.choice((Image.Resampling.BILINEAR, Image.Resampling.BICUBIC))
                arguments = _STRENGTHS[name](level)
                image = operations[name](image, *arguments, resample=resample, fillcolor=_GREY)
        images.append(np.asarray(image))
    return np.stack(images).transpose(0, 3, 1, 2)


def mix(
    pixels: np.ndarray,
    partners: np.ndarray,
    mixup: float,
    cutmix: float,
    generator: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Mixup or CutMix, by their α. Returns the images, and the share that is still their own."""
    if not cutmix or (mixup and generator.random() < 0.5):
        own = np.float32(generator.beta(mixup, mixup))
        return np.rint(own * pixels + (1 - own) * partners).astype(np.uint8), float(own)
    size = pixels.shape[-1]
    half = size * np.sqrt(1 - generator.beta(cutmix, cutmix)) / 2
    centre = generator.uniform(0, size, (2, 1))
    (top, bottom), (left, right) = np.rint(centre + [[-half, half]]).clip(0, size).astype(int)  # noqa: RUF005 (arrays)
    pixels = pixels.copy()
    pixels[..., top:bottom, left:right] = partners[..., top:bottom, left:right]
    return pixels, 1 - (bottom - top) * (right - left) / size**2
