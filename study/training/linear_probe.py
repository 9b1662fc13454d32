"""Starts a new head from the pretrained features, so that its first gradients do not erase them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from study.data.sampling import stratified
from study.data.splits import Split
from study.models.classifier import Classifier
from study.models.fast.view import FastView
from study.models.hardware import mixed_precision, to_device, to_images
from study.training.distributed import WorkerGroup

LEAST_IMAGES, IMAGES_PER_CLASS, BATCH = 2000, 20, 32
# The regression aims at 0 and 1, which as logits would hardly tell the classes apart.
LOGIT_SCALE = 5


def ridge_regression(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and bias, with a penalty as large as the features' mean variance."""
    centre = features.mean(0)
    centred = features - centre
    covariance = centred.T @ centred / len(features)
    covariance.diagonal().add_(covariance.diagonal().mean().clamp_min(1e-12))
    weights = torch.linalg.solve(covariance, centred.T @ targets / len(features)).T
    return weights, -weights @ centre


@torch.no_grad()
def fit_head(model: Classifier, view: FastView, train: Split, group: WorkerGroup) -> None:
    """Every worker calls it, and gets the same head."""
    classes = len(model.classes)
    rows = stratified(train.labels, max(LEAST_IMAGES, IMAGES_PER_CLASS * classes), seed=0)
    features = torch.zeros(len(rows), model.head.in_features, device=group.device)
    mine = np.arange(len(rows))[group.rows(len(rows))]
    for start in range(0, len(mine), BATCH):
        places = mine[start : start + BATCH]
        images = to_images(train.pixels[rows[places]], group.device)
        with mixed_precision(group.device, view.dtype):
            features[places] = view.model.features(images)
    targets = F.one_hot(to_device(train.labels[rows], torch.device("cpu")), classes)
    weights, bias = ridge_regression(group.sum(features).double(), targets.double())
    model.head.weight.copy_(LOGIT_SCALE * weights)
    if model.head.bias is not None:
        model.head.bias.copy_(LOGIT_SCALE * bias)
