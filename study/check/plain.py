"""What a user would write instead: timm's own forward pass, autograd and float32."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LogProbabilities = Callable[[Tensor], Tensor]


def kl(clean: Tensor, attacked: Tensor) -> Tensor:
    return F.kl_div(attacked, clean, reduction="batchmean", log_target=True)


def pgd(
    model: LogProbabilities, images: Tensor, labels: Tensor | None, epsilon: float, steps: int
) -> Tensor:
    """With no labels, it is TRADES' attack."""
    if labels is None:
        with torch.no_grad():
            clean = model(images)
        points = images + 0.001 * torch.randn_like(images)
    else:
        points = (images + torch.empty_like(images).uniform_(-epsilon, epsilon)).clamp(0, 1)
    for _ in range(steps):
        output = model(points.requires_grad_())
        value = kl(clean, output) if labels is None else F.nll_loss(output, labels)
        (gradient,) = torch.autograd.grad(value, points)
        points = points.detach() + 2.5 * epsilon / steps * gradient.sign()
        points = points.clamp(images - epsilon, images + epsilon).clamp(0, 1)
    return points


def descend(model: nn.Module, optimizer: torch.optim.Optimizer, value: Tensor) -> None:
    optimizer.zero_grad()
    value.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
