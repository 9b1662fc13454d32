"""The training attacks. `model` is a frozen view, so weights get no gradient."""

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
        step = 2.5 * ball.radius / steps * ball.direction(_gradient(model, loss, points))
        points = ball.project(points + step, images)
    return points


def n_fgsm(
    model: Model, loss: Callable[[Tensor], Tensor], images: Tensor, start: Tensor, ball: Ball
) -> Tensor:
    """One full step from `images + start`, with no projection onto the ball."""
    points = (images + start).clamp_(0, 1)
    return (points + ball.radius * ball.direction(_gradient(model, loss, points))).clamp_(0, 1)


@torch.enable_grad()
def _gradient(model: Model, loss: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    points = points.detach().requires_grad_()
    return torch.autograd.grad(loss(model(points)).sum(), points)[0]
