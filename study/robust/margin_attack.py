"""Gradient descent on the margin between two classes, and the validation attack built on it.

The margin is a difference of two logits, which neither saturates nor depends on their scale. A
descent goes on only while the margin that it has removed, plus a first-order estimate of what it
can still remove inside the ball, is enough. So the steps are spent on the images that are in doubt.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from study.robust.attacks import Model
from study.robust.threat import Ball

TARGETS = 9

Visit = tuple[Tensor, Tensor, Tensor]
"""The rows that are still being attacked, a point for each, and its logits."""


@dataclass(frozen=True)
class Descent:
    steps: int
    pace: tuple[float, ...]
    """The share of the margin that must be removed or removable after 0, 1, 2... steps."""
    momentum: float = 0.5
    first_step: float = 1.5
    """In radii. Later steps shrink to 0 along a cosine."""
    jitter: float = 0.0
    """The share of pixels that are redrawn for the first gradient. It falls to 0 by the last."""
    skips_saturated: bool = True
    """Under L2, spend none of a step's length on pushing pixels beyond 0 or 1."""


VALIDATION = Descent(12, (0.25, 0.6, 0.8, 0.9, 0.95, 1.0), skips_saturated=False)


def survives_margin_attack(model: Model, images: Tensor, labels: Tensor, ball: Ball) -> Tensor:
    """For each image, whether it withstands a short descent to each likely wrong class."""
    with torch.no_grad():
        logits = model(images)
    standing = logits.argmax(1) == labels
    wrong = logits.scatter(1, labels[:, None], -torch.inf)
    for rivals in wrong.topk(min(TARGETS, logits.shape[1] - 1)).indices.T:
        tried = standing.nonzero()[:, 0]
        visits = descend(model, images[tried], labels[tried], rivals[tried], ball, VALIDATION)
        for rows, _, answers in visits:
            standing[tried[rows]] = answers.argmax(1) == labels[tried[rows]]
    return standing


def descend(
    model: Model,
    images: Tensor,
    labels: Tensor,
    rivals: Tensor,
    ball: Ball,
    descent: Descent,
    noise: Tensor | None = None,
) -> Iterator[Visit]:
    """Starts at the images, or at the edge of the ball towards `noise`, uniform in [-1, 1]."""
    rows = torch.arange(len(images), device=images.device)
    points = images.clone() if noise is None else ball.edge(noise, images)
    velocity = torch.zeros_like(images)
    for step in range(descent.steps + 1):
        if not len(rows):
            break
        centres, asked = images[rows], points
        if noise is not None and (share := descent.jitter * (1 - step / descent.steps)):
            asked = _jittered(points, centres, ball, noise[rows], share, step)
        with torch.enable_grad():
            logits = model(tracked := asked.detach().requires_grad_())
            margin = logits.gather(1, labels[rows, None]) - logits.gather(1, rivals[rows, None])
            (gradient,) = torch.autograd.grad(-margin.sum(), tracked)
        yield rows, asked, logits.detach()

        margin = margin.detach()[:, 0]
        if descent.skips_saturated and ball.norm == "l2":
            gradient *= torch.where(gradient > 0, points < 1, points > 0)
        if step == 0:
            first = least = margin
        least = torch.minimum(least, margin)
        # On a rugged model the first steps gain nothing, but this estimate stays large.
        removable = (gradient * (ball.edge(gradient, centres) - points)).sum((1, 2, 3))
        pull = (gradient / gradient.abs().mean((1, 2, 3), keepdim=True)).nan_to_num()
        velocity = descent.momentum * velocity + pull
        size = descent.first_step * ball.radius * (1 + math.cos(math.pi * step / descent.steps)) / 2
        points = ball.project(points + size * ball.direction(velocity), centres)

        hopeful = logits.argmax(1) == labels[rows]
        if descent.pace:
            pace = descent.pace[min(step, len(descent.pace) - 1)]
            hopeful &= least - removable <= first * (1 - pace)
        if not hopeful.all():
            rows, points, velocity, first, least = (
                values[hopeful] for values in (rows, points, velocity, first, least)
            )


def _jittered(
    points: Tensor, images: Tensor, ball: Ball, noise: Tensor, share: float, step: int
) -> Tensor:
    """Gradients at scattered points see past flat spots. Shifted noise is as good as new noise."""
    choice, values = (noise.flatten(1).roll(k * (step + 1), 1).view_as(noise) for k in (37, 101))
    redrawn = images + 2 * ball.pixel_size(images) * values
    return ball.project(torch.where(choice.abs() < share, redrawn, points), images)
