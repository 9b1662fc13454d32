"""The methods that the paper compares TrH with: SWA, AWP and S2O."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class WeightAverage:
    """SWA: an exponential moving average of a model's weights and floating-point buffers."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        self.live = [t for t in model.state_dict().values() if t.is_floating_point()]
        self.values = [tensor.clone() for tensor in self.live]

    def update(self, step: int) -> None:
        # Corrected like Adam's moments, so that the initial weights have no share in it.
        share = (1 - self.decay) / (1 - self.decay ** (step + 1))
        torch._foreach_lerp_(self.values, self.live, share)

    @contextmanager
    def in_model(self) -> Iterator[None]:
        kept = [tensor.clone() for tensor in self.live]
        torch._foreach_copy_(self.live, self.values)
        try:
            yield
        finally:
            torch._foreach_copy_(self.live, kept)


@contextmanager
def perturbed(weights: list[Tensor], rho: float) -> Iterator[None]:
    """AWP: move each matrix along its gradient by `rho` of its norm, and clear the gradients."""
    pairs = [(w.detach(), w.grad) for w in weights if w.ndim > 1 and w.grad is not None]
    matrices = [matrix for matrix, _ in pairs]
    moves = [g * (rho * matrix.norm() / g.norm().clamp_min(1e-20)) for matrix, g in pairs]
    del pairs
    for weight in weights:
        weight.grad = None
    torch._foreach_add_(matrices, moves)
    try:
        yield
    finally:
        torch._foreach_sub_(matrices, moves)


def second_moments(logits: Tensor) -> Tensor:
    """Σ zzᵀ over the images, for one batch of logits or a stack of them."""
    return logits.detach().mT @ logits.detach()


def second_order_loss(logits: Tensor, labels: Tensor, moments: Tensor) -> Tensor:
    """S2O, as in its authors' code: KL from soft targets that favour uncorrelated classes."""
    classes, moments = logits.shape[1], moments.abs()
    own = torch.eye(classes, device=logits.device)
    room = (moments.amax(1, keepdim=True) - moments) * (1 - own)
    room = torch.where(room.sum(1, keepdim=True) > 0, room, 1 - own)
    own_share = min(0.2, 2 / classes)  # Theirs is 0.2 for 10 classes, and 0.02 for 100.
    targets = own_share * own + (1 - own_share) * room / room.sum(1, keepdim=True)
    wanted = labels @ targets if labels.is_floating_point() else targets.index_select(0, labels)
    return F.kl_div(logits.log_softmax(1), wanted, reduction="none").sum(1)
