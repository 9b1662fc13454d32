"""How much training a number of images repays, and the settings that suit it.

docs/results.md has the runs that these figures come from.
"""

from typing import Any

import numpy as np

# By the number of training images: fewer overfit sooner, and need more against it.
_IMAGES = np.log([1_000, 3_000, 50_000])
_SIGMA, _RADIUS, _PASSES = (0.07, 0.04, 0.01), (1.3, 1.25, 1.05), (8, 8, 40)
# Shares of the first point's learning rate, σ and radius, for the trials after it
_VARIATIONS = ((1, 1, 1), (0.6, 1, 0.95), (1, 1.5, 1.15), (1.5, 0.5, 1))


def least_images(images: int, passes: float) -> float:
    """However few the images, a model needs some hundred steps."""
    return max(6_000, passes * images)


def ample_images(images: int) -> float:
    """Past this many, a run overfits as fast as it learns, and time is better spent on trials."""
    return max(4_000, images * float(np.interp(np.log(images), _IMAGES, _PASSES)))


def batch_size(images: int) -> int:
    """Small batches give more updates for the time. It doubles with every four times the images."""
    return int(np.clip(2 ** round(np.log2(images / 12) / 2), 32, 512))


def ranges(
    images: int, width: int, epsilon: float
) -> tuple[dict[str, Any], list[dict[str, float]]]:
    """What to search, and the points to try first. `width` is that of the model's features."""
    rate = 1.5e-3 * (192 / width) ** 0.75 * (batch_size(images) / 32) ** 0.5
    sigma, radius = (float(np.interp(np.log(images), _IMAGES, each)) for each in (_SIGMA, _RADIUS))
    # TrH grows with the width, and its weight with σ².
    sigma *= (192 / width) ** 0.5
    centre = {"train.learning_rate": rate, "train.sigma": sigma, "train.epsilon": radius * epsilon}
    spans = {"train.learning_rate": 3, "train.sigma": 3, "train.epsilon": 1.3}
    searched = {
        key: {
            "low": _rounded(value / spans[key]),
            "high": _rounded(value * spans[key]),
            "log": True,
        }
        for key, value in centre.items()
    }
    starts = [
        {key: _rounded(centre[key] * factor) for key, factor in zip(centre, factors, strict=True)}
        | {"train.gamma": 1e-6}
        for factors in _VARIATIONS
    ]
    return searched | {"train.gamma": {"low": 1e-7, "high": 1e-4, "log": True}}, starts


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
