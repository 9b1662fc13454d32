"""Augmentations of N×3×H×W bytes. Their randomness comes from their arguments alone."""

import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image


def crop_and_flip(pixels: np.ndarray, draws: np.ndarray, flip: bool) -> np.ndarray:
    """`draws` has three numbers from 0 to 1 for each image."""
    size = pixels.shape[-1]
    margin = max(1, size // 8)
    padded = np.pad(pixels, [(0, 0), (0, 0), (margin, margin), (margin, margin)])
    top, left = (draws[:, :2] * (2 * margin + 1)).astype(int).T
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    pixels = np.ascontiguousarray(windows[np.arange(len(pixels)), :, top, left])
    flipped = flip & (draws[:, 2] < 0.5)
    pixels[flipped] = pixels[flipped][..., ::-1]
    return pixels


def rand_augment(pixels: np.ndarray, seeds: np.ndarray, magnitude: int) -> np.ndarray:
    """timm's RandAugment. torchvision's would draw from the generator that dropout uses."""
    from timm.data import rand_augment_transform

    transform = rand_augment_transform(f"rand-m{magnitude}-n2-mstd0.5-inc1", {})
    states, images = (random.getstate(), np.random.get_state()), []
    for image, seed in zip(pixels, seeds.tolist(), strict=True):
        random.seed(seed)
        np.random.seed(seed)
        images.append(np.asarray(transform(Image.fromarray(image.transpose(1, 2, 0)))))
    random.setstate(states[0])
    np.random.set_state(states[1])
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
