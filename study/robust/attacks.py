"""The attacks used while training. `model` is a frozen view, so weights get no gradient."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from study.robust.threat import Ball

Model = Callable[[Tensor], Tensor]


def pgd(
    model: Model,
    loss: Callable[[Tensor], Tensor],
    images: Tensor,
    start: Tensor,
    ball: Ball,
    steps: int,
) -> Tensor:
    """Climb `loss`, which maps logits to one value an image, from `images + start`."""
    points = ball.project(images + start, images)
    for _ in range(steps):
        with torch.enable_grad():
            points.requires_grad_()
            (gradient,) = torch.autograd.grad(loss(model(points)).sum(), points)
        step = 2.5 * ball.radius / steps * ball.direction(gradient)
        points = ball.project(points.detach() + step, images)
    return points


def survives_margin_attack(
    model: Model, images: Tensor, labels: Tensor, ball: Ball, targets: int = 3, steps: int = 6
) -> Tensor:
    """The validation attack: for each image, whether it stays correctly classified.

    It aims at each of the likeliest wrong classes in turn, with steps that shrink along a cosine.
    Its loss is a difference of logits, which neither saturates nor depends on their scale.
    """
    with torch.no_grad():
        logits = model(images)
    standing = logits.argmax(1) == labels
    wrong = logits.scatter(1, labels[:, None], -torch.inf)
    for rivals in wrong.topk(min(targets, logits.shape[1] - 1)).indices.T:
        rows = standing.nonzero()[:, 0]
        points = images[rows]
        for step in range(steps + 1):
            if not len(rows):
                break
            with torch.set_grad_enabled(step < steps):
                logits = model(points.requires_grad_())
                lead = logits.gather(1, rivals[rows, None]) - logits.gather(1, labels[rows, None])
                held = logits.argmax(1) == labels[rows]
                standing[rows] = held
                if step == steps:
                    break
                (gradient,) = torch.autograd.grad(lead.sum(), points)
            size = ball.radius * (1 + math.cos(math.pi * step / steps))
            points = ball.project(points.detach() + size * ball.direction(gradient), images[rows])
            rows, points = rows[held], points[held]
    return standing
