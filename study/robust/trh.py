"""The trace of the loss's Hessian over the final linear layer, in closed form.

`features` (N×D) are that layer's inputs and `logits` (N×K) its outputs. Each function returns one
value an image, and is differentiable through both. docs/method.md has the formulas.
"""

import torch
from torch import Tensor


def cross_entropy_trh(features: Tensor, logits: Tensor, bias: bool = True) -> Tensor:
    """(‖f‖² + 1)·(1 − ‖p‖²). It does not depend on the label."""
    return _inner(features, features, bias) * _impurity(_log_softmax(logits).exp())


def trades_trh(
    features: Tensor,
    logits: Tensor,
    adv_features: Tensor,
    adv_logits: Tensor,
    weight: float,
    exact: bool = False,
    bias: bool = True,
) -> Tensor:
    """For CE(p, y) + weight·KL(p‖q), with p held fixed inside KL unless `exact`.

    The exact trace can be negative, so training uses the other.
    """
    clean = cross_entropy_trh(features, logits, bias)
    divergence = cross_entropy_trh(adv_features, adv_logits, bias)
    if exact:
        log_p = _log_softmax(logits)
        p, log_ratio = log_p.exp(), log_p - _log_softmax(adv_logits)
        centred = log_ratio - (p * log_ratio).sum(-1, keepdim=True)
        divergence = (
            divergence
            + clean
            + _inner(features, features, bias) * (p * (1 - 2 * p) * centred).sum(-1)
            - 2 * _inner(features, adv_features, bias) * _impurity(p)
        )
    return clean + weight * divergence


def _wide(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _log_softmax(logits: Tensor) -> Tensor:
    return _wide(logits).log_softmax(-1)


def _inner(left: Tensor, right: Tensor, bias: bool) -> Tensor:
    return (_wide(left) * _wide(right)).sum(-1) + int(bias)


def _impurity(p: Tensor) -> Tensor:
    return (p * (1 - p)).sum(-1)
