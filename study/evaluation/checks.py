"""Refuses a model that the attacks could not see truly."""

import numpy as np
import torch
from torch import nn

from study.data.splits import Split
from study.errors import InputError, cause
from study.models.hardware import to_images
from study.models.modules import frozen_copy


@torch.no_grad()
def check_model(model: nn.Module, sample: np.ndarray, split: Split) -> tuple[np.ndarray, bool]:
    """Its logits on the sample's first two images, and whether they are random."""
    model = frozen_copy(model).cpu().float()
    images = to_images(sample[:2], torch.device("cpu"))
    try:
        logits = model(images)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The model cannot take images of C×H×W = {tuple(images.shape[1:])} ({cause(error)})."
        ) from None
    if logits.ndim != 2 or logits.shape[1] < max(2, split.labels.max() + 1):
        raise InputError(
            f"The model returns {tuple(logits.shape[1:])} logits an image, but needs one for "
            f"each class, two at least, and the labels go up to {split.labels.max()}."
        )
    if not logits.isfinite().all():
        raise InputError("The model's logits are NaN or infinite on clean images.")
    return logits.numpy(), not torch.allclose(logits, model(images))
