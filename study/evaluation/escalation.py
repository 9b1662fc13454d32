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
    gain = max(_mean_gain(progress, radius), _mean_gain(progress, headline))
    if gain < NEGLIGIBLE_GAIN:
        return np.zeros(len(progress.labels), bool)
    return progress.shares[radius] <= REACH * np.maximum(gain, progress.search_gains[radius])


def _mean_gain(progress: Progress, radius: int) -> float:
    gains = progress.search_gains[radius]
    searched = (progress.status_of(radius, FAST) == Status.HELD) | (gains > 0)
    return float(gains.sum() / max(1, searched.sum()))
