"""Decides which images `fast` attacks again, for longer, because gradients misled it.

Where gradients are sound, a short random search from their best point gains next to nothing. So
its mean gain over the test set says how much of a margin the gradients may have missed.
"""

import numpy as np

from study.evaluation.attacker import Status
from study.evaluation.autoattack import FAST
from study.evaluation.progress import Progress

# As shares of an image's clean margin.
NEGLIGIBLE_GAIN = 0.002
# How many times its gain a long search may remove.
REACH = 50


def in_doubt(progress: Progress, radius: int, headline: int) -> np.ndarray:
    """It reads only what the first run of `fast` saved, so resuming does not change it."""
    gain = _mean_gain(progress, [headline])
    if radius != headline:
        # Only close images are searched at such a radius. The others were, at a larger one.
        gain = max(gain, _mean_gain(progress, list(range(radius, len(progress.radii)))))
    if gain < NEGLIGIBLE_GAIN:
        return np.zeros(len(progress.labels), bool)
    return progress.shares[radius] <= REACH * np.maximum(gain, progress.search_gains[radius])


def _mean_gain(progress: Progress, radii: list[int]) -> float:
    gains = progress.search_gains[radii]
    held = np.stack([progress.status_of(radius, FAST) == Status.HELD for radius in radii])
    return float(gains.sum() / max(1, (held | (gains > 0)).sum()))
