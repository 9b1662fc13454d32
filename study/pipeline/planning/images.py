"""What the training images say about augmentation and about drawing the classes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from study.data.sampling import stratified
from study.data.splits import Split

SAMPLE, LARGEST_SIDE = 500, 32
# How much farther from the other images a change may take an image. Symmetric data is at 1.
FLIP_TOLERANCE, SHIFT_TOLERANCE = 1.1, 1.5


def choose_augmentation(train: Split) -> str:
    """The changes after which images still look like the others, as mirrored digits do not."""
    pixels = torch.tensor(train.pixels[stratified(train.labels, SAMPLE, seed=0)]).float()
    images = F.adaptive_avg_pool2d(pixels, min(LARGEST_SIDE, pixels.shape[-1]))
    side, usual = images.shape[-1], _distance_to_others(images, images)
    shifted = F.pad(images, (1, 0, 1, 0), mode="reflect")[..., :side, :side]
    if _distance_to_others(shifted, images) > SHIFT_TOLERANCE * usual:
        return "none"
    is_symmetric = _distance_to_others(images.flip(-1), images) <= FLIP_TOLERANCE * usual
    return "shift_flip" if is_symmetric else "shift"


def _distance_to_others(changed: Tensor, images: Tensor) -> float:
    distances = torch.cdist(changed.flatten(1), images.flatten(1)).fill_diagonal_(torch.inf)
    return distances.amin(1).median().item()


def needs_balance(labels: np.ndarray) -> bool:
    """Always giving the commonest answer is perfectly robust, so training is drawn to it."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() >= min(0.6 * len(labels), 10 * counts.min()))
