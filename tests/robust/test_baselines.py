import copy

import pytest
import torch
import torch.nn.functional as F

from study.robust.baselines import second_moments, second_order_loss
from study.training.distributed import WorkerGroup
from study.training.step import Updater
from tests.helpers import CPU, small_space, small_trainer
from tests.training.test_training import ONE_PLAIN_STEP


def s2o(logits, labels):
    return second_order_loss(logits, labels, second_moments(logits))


def test_swa_exports_the_moving_average_and_trains_on_undisturbed():
    trainer, plain, trail = small_trainer({"train.swa": 0.995}), small_trainer(), []
    trainer.advance(on_step=lambda step: trail.append(trainer.model.head.weight.detach().clone()))
    shares = 0.995 ** torch.arange(len(trail)).flip(0)
    expected = (shares[:, None, None] * torch.stack(trail)).sum(0) / shares.sum()
    torch.testing.assert_close(trainer.best_weights["net.head.weight"], expected)
    plain.advance()
    torch.testing.assert_close(trainer.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)


def test_awp_takes_the_gradient_at_perturbed_weights(vit):
    settings = small_space(ONE_PLAIN_STEP | {"train.epsilon": 0, "train.awp": 0.01}).base
    images, labels = torch.rand(4, 3, 16, 16), torch.arange(4)
    before, moved = copy.deepcopy(vit), copy.deepcopy(vit)
    Updater(vit, settings, WorkerGroup(CPU), 10, torch.float32).step(0, images, labels, 4)

    def gradients():
        return torch.autograd.grad(F.cross_entropy(moved(images), labels), moved.parameters())

    for weight, gradient in zip(moved.parameters(), gradients(), strict=True):
        if weight.ndim > 1:
            weight.data += 0.01 * weight.norm() * gradient / gradient.norm()
    for new, old, gradient in zip(vit.parameters(), before.parameters(), gradients(), strict=True):
        torch.testing.assert_close((old - new) / 0.1, gradient, rtol=1e-3, atol=5e-4)


def test_s2o_follows_its_rule():
    logits, labels = torch.randn(6, 4), torch.tensor([0, 1, 2, 3, 1, 0])
    moments = sum(torch.outer(z, z) for z in logits).abs()
    for z, label, loss in zip(logits, labels, s2o(logits, labels), strict=True):
        room = [0 if j == label else moments[label].max() - moments[label, j] for j in range(4)]
        target = torch.tensor([0.2 if j == label else 0.8 * room[j] / sum(room) for j in range(4)])
        expected = (torch.xlogy(target, target) - target * z.log_softmax(0)).sum()
        torch.testing.assert_close(loss, expected)
    # With no differences between the moments, the rest is spread evenly: here, 0.2 on each class.
    even = s2o(torch.ones(2, 5), labels[:2])
    assert even.tolist() == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("loss", ["at", "trades"])
def test_s2o_takes_its_share_of_the_cross_entropy(vit, loss):
    images, attacked, labels = *torch.rand(2, 4, 3, 16, 16), torch.arange(4)

    def value(alpha):
        settings = small_space({"train.loss": loss, "train.s2o": alpha}).base
        updater = Updater(vit, settings, WorkerGroup(CPU), 10, torch.float32)
        return updater.loss.terms(updater.gradients.forward, images, attacked, labels)[0]

    entropy = F.cross_entropy(vit(attacked if loss == "at" else images), labels, reduction="none")
    soft = sum(s2o(vit(batch), labels) for batch in (images, attacked)) / 2
    torch.testing.assert_close(value(0.3) - value(0), 0.3 * (soft - entropy), atol=1e-4, rtol=1e-3)
