import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from study.robust.losses import kl_divergence
from study.robust.trh import cross_entropy_trh, trades_trh


def with_bias(features, bias):
    return F.pad(features, (0, 1), value=1.0) if bias else features


def hessian_trace(loss, weights):
    return torch.autograd.functional.hessian(loss, weights).view(weights.numel(), -1).trace()


@given(st.integers(2, 6), st.integers(1, 5), st.booleans(), st.integers(0, 999))
def test_closed_forms_match_autograd(classes, width, bias, seed):
    torch.manual_seed(seed)
    clean, attacked = torch.randn(2, 1, width, dtype=torch.float64)
    weights = torch.randn(classes, width + bias, dtype=torch.float64)
    label = torch.randint(classes, (1,))

    def logits(features, weights=weights):
        return with_bias(features, bias) @ weights.T

    def trades(w, held):
        p = logits(clean, weights if held else w).softmax(1)
        kl = (p * (p.log() - logits(attacked, w).log_softmax(1))).sum()
        return F.cross_entropy(logits(clean, w), label) + 6 * kl

    torch.testing.assert_close(
        cross_entropy_trh(attacked, logits(attacked), bias=bias)[0],
        hessian_trace(lambda w: F.cross_entropy(logits(attacked, w), label), weights),
    )
    inputs = (clean, logits(clean), attacked, logits(attacked), 6.0)
    for exact in (False, True):
        torch.testing.assert_close(
            trades_trh(*inputs, exact=exact, bias=bias)[0],
            hessian_trace(lambda w, exact=exact: trades(w, held=not exact), weights),
        )


def test_gradients_flow_through_features_and_logits():
    inputs = [torch.randn(3, n, dtype=torch.float64, requires_grad=True) for n in (4, 5, 4, 5)]
    assert torch.autograd.gradcheck(lambda *values: trades_trh(*values, 6.0), inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_low_precision_inputs_are_computed_in_float32(dtype):
    features, logits = (100 * torch.randn(4, 192)).to(dtype), torch.randn(4, 10).to(dtype)
    with torch.autocast("cpu"):
        trh = cross_entropy_trh(features, logits)
    torch.testing.assert_close(trh, cross_entropy_trh(features.double(), logits.double()).float())


def test_an_underflowing_probability_stays_finite():
    logits = torch.tensor([[1e4, -1e4, 0.0]], requires_grad=True)
    features = torch.ones(1, 2)
    total = kl_divergence(logits, -logits) + trades_trh(
        features, logits, features, -logits, 6, True
    )
    assert total.isfinite().all()
    assert torch.autograd.grad(total.sum(), logits)[0].isfinite().all()
