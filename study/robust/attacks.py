"""The training attack. `model` is a frozen view, so weights get no gradient."""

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
