import copy
import io

import pytest
import torch
from sklearn.linear_model import Ridge

from study.settings.sections.train import TrainSettings
from study.training import optimizer
from study.training.linear_probe import ridge_regression
from study.training.optimizer import learning_rate_at, new_optimizer, update, warmup
from tests.helpers import small_trainer


def test_the_rate_rises_and_then_falls_by_its_schedule():
    for schedule, at_a_quarter in (("linear", 0.75), ("cosine", 0.5 + 0.5**1.5)):
        train = TrainSettings(learning_rate=2, learning_rate_warmup=0.2, schedule=schedule)
        rates = [learning_rate_at(step, 100, train) / 2 for step in range(100)]
        assert (rates[0], rates[20], rates[40]) == pytest.approx((0.05, 1, at_a_quarter))
        assert 0 < rates[-1] < 0.02


def test_a_warm_up_rises_evenly():
    assert [warmup(step, 8, 0.5) for step in range(6)] == [0.25, 0.5, 0.75, 1, 1, 1]


def give_gradients(model, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        weight.grad = torch.randn(weight.shape, generator=generator)


def test_muon_moves_weights_as_torchs_muon_and_adam_do(vit):
    """Query, key and value are three matrices to the reference."""
    ours = new_optimizer(vit, TrainSettings(optimizer="muon"), torch.float32)
    ours.param_groups[0]["lr"] = 0.01
    twin, start = copy.deepcopy(vit), copy.deepcopy(vit.state_dict())
    inner = {n: w for n, w in twin.named_parameters() if "blocks" in n and w.ndim == 2}
    parts = {n: w.detach().chunk(3 if "qkv" in n else 1) for n, w in inner.items()}
    muon = torch.optim.Muon(
        [part for own in parts.values() for part in own],
        lr=0.01,
        momentum=0.9,
        weight_decay=0,
        ns_steps=optimizer.NEWTON_SCHULZ_STEPS,
        adjust_lr_fn="match_rms_adamw",
    )
    adam = torch.optim.Adam([w for n, w in twin.named_parameters() if n not in inner], lr=0.01)
    for seed in range(3):
        give_gradients(vit, seed)
        give_gradients(twin, seed)
        for name, own in parts.items():
            for part, gradient in zip(own, inner[name].grad.chunk(len(own)), strict=True):
                part.grad = gradient
        for each in (ours, muon, adam):
            each.step()
    for name, weight in vit.named_parameters():
        moved, expected = weight - start[name], twin.get_parameter(name) - start[name]
        # torch's own orthogonalises in bfloat16.
        assert (moved - expected).norm() < (0.03 if name in inner else 1e-4) * expected.norm()


def test_muon_resumes_to_the_same_weights():
    whole, first, second = (small_trainer({"train.optimizer": "muon"}) for _ in range(3))
    for trainer in (whole, whole, first):
        trainer.advance()
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    second.advance()
    torch.testing.assert_close(second.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_weight_decay_is_adamws_on_matrices_and_kernels_alone(vit):
    train = TrainSettings(optimizer="adam", weight_decay=0.5, learning_rate=0.1)
    twin = copy.deepcopy(vit)
    decayed = [w for w in twin.parameters() if w.ndim in (2, 4)]
    others = [w for w in twin.parameters() if w.ndim not in (2, 4)]
    groups = [{"params": decayed, "weight_decay": 0.5}, {"params": others, "weight_decay": 0}]
    for model in (vit, twin):
        give_gradients(model, 0)
    update(new_optimizer(vit, train, torch.float32), 3, 10, train)
    torch.optim.AdamW(groups, lr=learning_rate_at(3, 10, train)).step()
    torch.testing.assert_close(vit.state_dict(), twin.state_dict())


def test_the_probe_is_scikit_learns_ridge_regression():
    generator = torch.Generator().manual_seed(0)
    features = 3 * torch.randn(40, 7, generator=generator, dtype=torch.float64) + 2
    targets = torch.eye(4, dtype=torch.float64)[torch.arange(40) % 4]
    weights, bias = ridge_regression(features, targets)
    penalty = 40 * features.var(0, correction=0).mean().item()
    reference = Ridge(penalty, fit_intercept=True).fit(features, targets)
    expected = reference.predict(features) - reference.predict(features).mean(0)
    torch.testing.assert_close(features @ weights.T + bias, torch.tensor(expected))


def test_a_probed_head_knows_the_classes_after_one_tiny_step():
    def accuracy(linear_probe):
        changes = {"train.linear_probe": linear_probe, "train.learning_rate": 1e-9}
        (trainer := small_trainer(changes)).take_step()
        predicted = trainer.model(torch.tensor(trainer.data.val.pixels) / 255).argmax(1)
        return (predicted.numpy() == trainer.data.val.labels).mean()

    assert accuracy(False) < 0.25 < 0.4 < accuracy(True)
