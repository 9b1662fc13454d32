"""The validation attack: nearly as strong as AutoAttack, at a small fraction of its cost.

It aims at each of the likeliest wrong classes in turn. Its loss is a difference of two logits,
which neither saturates nor depends on their scale. An attempt goes on only while what it has
taken off that difference, plus what its gradient still promises, is enough. So the steps are
spent on the images that are in doubt.
"""

import math

import torch
from torch import Tensor

from study.robust.attacks import Model
from study.robust.threat import Ball

TARGETS, STEPS, MOMENTUM, FIRST_STEP = 9, 12, 0.5, 1.5
# The share of the clean margin that must be gone or promised after 0, 1, 2... steps.
PACE = (0.25, 0.6, 0.8, 0.9, 0.95, 1.0)


def survives_margin_attack(model: Model, images: Tensor, labels: Tensor, ball: Ball) -> Tensor:
    """For each image, whether it stays correctly classified."""
    with torch.no_grad():
        logits = model(images)
    standing = logits.argmax(1) == labels
    wrong = logits.scatter(1, labels[:, None], -torch.inf)
    for rivals in wrong.topk(min(TARGETS, logits.shape[1] - 1)).indices.T:
        rows = standing.nonzero()[:, 0]
        standing[rows] = _survives_one_target(model, images[rows], labels[rows], rivals[rows], ball)
    return standing


def _survives_one_target(
    model: Model, images: Tensor, labels: Tensor, rivals: Tensor, ball: Ball
) -> Tensor:
    standing = torch.ones_like(labels, dtype=torch.bool)
    rows = torch.arange(len(images), device=images.device)
    points, velocity = images.clone(), torch.zeros_like(images)
    for step in range(STEPS + 1):
        if not len(rows):
            break
        with torch.enable_grad():
            logits = model(points.requires_grad_())
            margin = logits.gather(1, labels[rows, None]) - logits.gather(1, rivals[rows, None])
            (gradient,) = torch.autograd.grad(-margin.sum(), points)
        margin = margin.detach()[:, 0]
        if step == 0:
            clean = least = margin
        # On a rugged model the first steps gain nothing, but this promise stays large.
        corner = ball.project(images[rows] + ball.radius * ball.direction(gradient), images[rows])
        promise = (gradient * (corner - points.detach())).sum((1, 2, 3))
        least = torch.minimum(least, margin)
        standing[rows] = logits.argmax(1) == labels[rows]

        pull = (gradient / gradient.abs().mean((1, 2, 3), keepdim=True)).nan_to_num()
        velocity = MOMENTUM * velocity + pull
        size = FIRST_STEP * ball.radius * (1 + math.cos(math.pi * step / STEPS)) / 2
        points = ball.project(points.detach() + size * ball.direction(velocity), images[rows])
        pace = PACE[min(step, len(PACE) - 1)]
        hopeful = standing[rows] & (least - promise <= clean * (1 - pace))
        rows, points, velocity, clean, least = (
            values[hopeful] for values in (rows, points, velocity, clean, least)
        )
    return standing
