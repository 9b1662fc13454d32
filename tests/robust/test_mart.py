import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from study.robust.registry import LOSSES
from study.settings.sections.train import TrainSettings
from tests.helpers import small_trainer
from tests.robust.test_trh import hessian_trace, with_bias


@given(st.integers(2, 6), st.integers(1, 5), st.booleans(), st.integers(0, 999))
def test_its_value_and_trh_match_the_formula_and_autograd(classes, width, bias, seed):
    torch.manual_seed(seed)
    clean, attacked = torch.randn(2, 1, width, dtype=torch.float64)
    weights = torch.randn(classes, width + bias, dtype=torch.float64, requires_grad=True)
    label = torch.randint(classes, (1,))
    p = (with_bias(clean, bias) @ weights.detach().T).softmax(1)[0]

    def mart(weights):
        q = (with_bias(attacked, bias) @ weights.T).softmax(1)[0]
        rival = max(q[k] for k in range(classes) if k != label)
        kl = (p * (p / q).log()).sum()
        return (-q[label].log() - (1 - rival).log() + 5 * (1 - p[label]) * kl)[0]

    def terms(labels):
        loss = LOSSES["mart"](TrainSettings(trades_weight=5), bias)
        return loss.terms(lambda f: (f, with_bias(f, bias) @ weights.T), clean, attacked, labels)

    for labels in (label, F.one_hot(label, classes).double()):
        value, trh = terms(labels)
        torch.testing.assert_close(value[0], mart(weights))
        torch.testing.assert_close(trh[0], hessian_trace(mart, weights))
        assert torch.autograd.grad(value + trh, weights)[0].isfinite().all()


@pytest.mark.parametrize("extras", [{}, {"train.mixup": 0.2, "train.s2o": 0.1}])
def test_it_learns_the_digits(extras):
    trainer = small_trainer({"train.loss": "MART", "train.sigma": 0.02, "train.epochs": 6} | extras)
    while not trainer.finished:
        trainer.advance()
    assert trainer.best.val_robust > 0.3
