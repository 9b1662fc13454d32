"""The PAC-Bayes objective: robust loss + γ‖θ − centre‖² + (σ²/2)·TrH."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Prior:
    """The weights, with the centre that they are pulled towards: 0, or where they start."""

    def __init__(self, weights: list[Tensor], head: nn.Module, pretrained: bool) -> None:
        self.weights, new = weights, set(head.parameters())
        self.centre = {w: w.detach().clone() for w in weights if pretrained and w not in new}

    def offsets(self, weights: list[Tensor]) -> list[Tensor]:
        return [w.detach() - self.centre[w] if w in self.centre else w.detach() for w in weights]

    def squared_distance(self) -> Tensor:
        return nn.utils.get_total_norm(self.offsets(self.weights)).square()


def backpropagate(parts: Iterable[Tensor], prior: Prior, gamma: float, sigma: float) -> Tensor:
    """Leave the whole objective's gradient on the weights, and return the loss and TrH.

    `parts` are each micro-batch's share of those two.
    """
    shares = []
    for part in parts:
        loss, trh = part
        (loss + sigma**2 / 2 * trh if sigma else loss).backward()
        shares.append(part.detach())
    if gamma:
        # The norm's gradient, in one multi-tensor call instead of a graph for every tensor.
        used = {weight: weight.grad for weight in prior.weights if weight.grad is not None}
        torch._foreach_add_(list(used.values()), prior.offsets(list(used)), alpha=2 * gamma)
    return torch.stack(shares).sum(0)


def implied_beta(gamma: float, sigma: float) -> float | None:
    """The bound's β, from γ = 1/(2βσ²). It is not TRADES' weight."""
    product = 2 * gamma * sigma**2
    return 1 / product if product > 1e-300 else None
