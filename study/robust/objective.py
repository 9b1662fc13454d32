"""The PAC-Bayes objective: robust loss + γ‖θ‖² + (σ²/2)·TrH."""

import torch
from torch import Tensor


def backpropagate(
    loss: Tensor, trh: Tensor, weights: list[Tensor], gamma: float, sigma: float
) -> None:
    """Leave the whole objective's gradient on the weights."""
    (loss + sigma**2 / 2 * trh if sigma else loss).backward()
    if gamma:
        # The gradient of γ‖θ‖², in one multi-tensor call instead of a graph for every tensor.
        used = [(weight.grad, weight.detach()) for weight in weights if weight.grad is not None]
        torch._foreach_add_([g for g, _ in used], [w for _, w in used], alpha=2 * gamma)


@torch.no_grad()
def squared_norm(weights: list[Tensor]) -> Tensor:
    return torch.nn.utils.get_total_norm(weights).square()
