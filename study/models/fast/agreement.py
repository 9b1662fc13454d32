"""Holds a quicker form of a model to the model: its logits, and the gradient of a margin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# The largest error in a logit, as a share of the logits' spread.
FLOAT32_ERROR, ROUNDING_ERROR = 1e-4, 0.1
LEAST_COSINE = 0.9


@dataclass(frozen=True)
class Agreement:
    error: float
    """The largest in any logit."""
    spread: float
    cosine: float
    """Between the two gradients, as a mean over the images."""

    def within(self, tolerance: float) -> bool:
        return self.cosine >= LEAST_COSINE and self.error <= tolerance * self.spread

    def __str__(self) -> str:
        share = self.error / max(self.spread, 1e-30)
        return f"logits off by {share:.1e} of their spread, gradients' cosine {self.cosine:.4f}"


@torch.enable_grad()
def compare(
    quick: Callable[[Tensor], Tensor],
    model: Callable[[Tensor], Tensor],
    sample: Tensor,
    weights: Sequence[Tensor] = (),
) -> Agreement:
    """The gradient is for `weights`, or with none for each image."""
    likeliest, answers = None, []
    for each in (model, quick):
        logits = each(images := sample.clone().requires_grad_(not weights))
        likeliest = logits.topk(2).indices if likeliest is None else likeliest
        first, second = logits.gather(1, likeliest).T
        found = torch.autograd.grad((first - second).sum(), weights or images)
        rows = torch.cat([each.flatten() for each in found]).view(1 if weights else len(images), -1)
        answers.append((logits.detach(), rows))
    (logits, gradient), (quick_logits, quick_gradient) = answers
    return Agreement(
        (quick_logits - logits).abs().max().item(),
        logits.std(1).mean().item(),
        F.cosine_similarity(quick_gradient, gradient, eps=1e-30).mean().item(),
    )
