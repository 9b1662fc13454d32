"""Augmentations of N×3×H×W bytes. Their randomness comes from their arguments alone."""

import math
import random
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from torch import Tensor

from study.data.images import planes_of

_GREY = (128, 128, 128)
_AREAS, _WIDEST, _ATTEMPTS = (0.08, 1.0), 4 / 3, 10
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


def draw_moves(draws: np.ndarray, size: int, kind: str) -> np.ndarray:
    """From three numbers in [0, 1) for each image: its window's top and left, and 1 to flip it.

    `kind` is `data.augment`, and a window is a part of the padded image.
    """
    corners = (draws[:, :2] * (2 * _margin(size, kind) + 1)).astype(np.int64)
    return np.column_stack([corners, kind.endswith("flip") & (draws[:, 2] < 0.5)])


def move_tensor(pixels: Tensor, moves: Tensor, kind: str) -> Tensor:
    """On any device, and without making it wait."""
    size, (top, left, flipped) = pixels.shape[-1], moves.T
    padded = F.pad(pixels, [_margin(size, kind)] * 4, _border(kind))
    windows = padded.unfold(2, size, 1).unfold(3, size, 1)
    pixels = windows[torch.arange(len(pixels), device=pixels.device), :, top, left]
    return torch.where(flipped.bool()[:, None, None, None], pixels.flip(3), pixels).contiguous()


def move_array(pixels: np.ndarray, moves: np.ndarray, kind: str) -> np.ndarray:
    """The same in a loader's thread, where torch would start a pool of threads of its own."""
    size, (top, left, flipped) = pixels.shape[-1], moves.T
    padded = np.pad(pixels, [(0, 0)] * 2 + [(_margin(size, kind),) * 2] * 2, _border(kind))
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    pixels = np.ascontiguousarray(windows[np.arange(len(pixels)), :, top, left])
    pixels[flipped == 1] = pixels[flipped == 1][..., ::-1]
    return pixels


def _margin(size: int, kind: str) -> int:
    return max(1, size // (16 if kind.startswith("shift") else 8))


def _border(kind: str) -> Literal["reflect", "constant"]:
    return "reflect" if kind.startswith("shift") else "constant"


def resized_crop(image: Image.Image, size: int, seed: float) -> np.ndarray:
    """ImageNet's random resized crop, flipped half of the time."""
    chance = random.Random(float(seed))
    part = image.crop(_random_box(*image.size, chance))
    # For bytes with their channels last, torch is five times as fast as Pillow.
    pixels = torch.from_numpy(np.array(part))[None].permute(0, 3, 1, 2)
    small = F.interpolate(pixels, (size, size), mode="bicubic", antialias=True)[0].numpy()
    return np.ascontiguousarray(small[..., ::-1] if chance.random() < 0.5 else small)


def _random_box(width: int, height: int, chance: random.Random) -> tuple[int, int, int, int]:
    for _ in range(_ATTEMPTS):
        area, aspect = width * height * chance.uniform(*_AREAS), _WIDEST ** chance.uniform(-1, 1)
        wide, high = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < wide <= width and 0 < high <= height:
            left, top = chance.randint(0, width - wide), chance.randint(0, height - high)
            break
    else:
        wide, high = min(width, round(height * _WIDEST)), min(height, round(width * _WIDEST))
        left, top = (width - wide) // 2, (height - high) // 2
    return left, top, left + wide, top + high


def rand_augment(
    pixels: np.ndarray, seeds: np.ndarray, magnitude: int, nearest: bool = False
) -> np.ndarray:
    """timm's `rand-mM-n2-mstd0.5-inc1`, whose own transform draws from the global generators.

    With `nearest`, it turns and shears as torchvision's does, twenty times as fast.
    """
    from timm.data.auto_augment import NAME_TO_OP

    operations: dict[str, Any] = NAME_TO_OP
    names, pixels = list(_STRENGTHS), pixels.copy()
    for planes, seed in zip(pixels, seeds.tolist(), strict=True):
        image, chance = None, random.Random(seed)
        for name in chance.choices(names, k=2):
            if chance.random() < 0.5:
                level = min(max(chance.gauss(magnitude, 0.5) / 10, 0), 1) * chance.choice((-1, 1))
                smooth = chance.choice((Image.Resampling.BILINEAR, Image.Resampling.BICUBIC))
                image = operations[name](
                    image or Image.merge("RGB", list(map(Image.fromarray, planes))),
                    *_STRENGTHS[name](level),
                    resample=Image.Resampling.NEAREST if nearest else smooth,
                    fillcolor=_GREY,
                )
        if image:
            planes[:] = planes_of(image)
    return pixels


def mix(
    pixels: Tensor, partners: Tensor, mixup: float, cutmix: float, generator: np.random.Generator
) -> tuple[Tensor, float]:
    """Mixup or CutMix by their α, in place. Also returns the share that is the images' own."""
    if not cutmix or (mixup and generator.random() < 0.5):
        own = np.float32(generator.beta(mixup, mixup))
        # A CPU is faster with a few images at a time, whose floats stay in its cache.
        count = max(1, 2**16 // pixels.shape[-1] ** 2 if pixels.is_cpu else len(pixels))
        for some, others in zip(pixels.split(count), partners.split(count), strict=True):
            blend = some.float().mul_(float(own)).add_(others.float().mul_(float(1 - own)))
            some.copy_(blend.round_())
        return pixels, float(own)
    size = pixels.shape[-1]
    half = size * np.sqrt(1 - generator.beta(cutmix, cutmix)) / 2
    centre = generator.uniform(0, size, (2, 1))
    (top, bottom), (left, right) = np.rint(centre + [[-half, half]]).clip(0, size).astype(int)  # noqa: RUF005 (arrays)
    pixels[..., top:bottom, left:right] = partners[..., top:bottom, left:right]
    return pixels, 1 - (bottom - top) * (right - left) / size**2
