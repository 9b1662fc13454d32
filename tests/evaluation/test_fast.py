from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from study.data.splits import Split
from study.evaluation.attacker import FAST_AGAIN, Attacker
from study.evaluation.schedule import Evaluation
from study.evaluation.summary import first_break, summarise
from study.evaluation.workers import local_workers
from study.robust.fast_attack import FastAttack
from study.robust.margin_attack import survives_margin_attack
from study.robust.threat import Ball
from study.settings.sections.evaluate import EvaluateSettings
from tests.evaluation.problems import Preprocessed, evaluate, hidden_class_problem, linear_problem
from tests.helpers import CPU, interior_images, linear_distance, linear_model, small_trainer

one_worker = partial(local_workers, count=1)


def evaluation(model, images, labels, radius, folder=None, seed=0, **settings):
    settings = EvaluateSettings(epsilon=radius, preset="fast", **settings)
    return Evaluation(model, Split(images.numpy(), labels.numpy(), ()), settings, seed, folder)


@pytest.mark.parametrize("scale", [1, 1e5])
@pytest.mark.parametrize("classes", [2, 3, 10, 11, 100, 3000])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_it_is_exact_on_a_linear_model(norm, classes, scale):
    model, images, labels, radius = linear_problem(classes, norm, scale=scale)
    progress = evaluation(model, images, labels, radius, norm=norm).run(one_worker)
    assert (progress.standing(0) == (linear_distance(model, images, labels, norm) > radius)).all()
    assert not progress.status_of(0, FAST_AGAIN).any()


def test_the_result_is_not_called_autoattack():
    result = evaluate(*linear_problem(3), preset="fast")
    assert (result["robust"], result["attacks"]) == (0.5, ["fast"])
    assert result["after_attack"] == {"fast": 0.5}
    assert result["autoattack"] is result["autoattack_interval"] is None
    assert "AutoAttack" not in str(result) and "APGD" not in str(result)
    assert not result["warnings"]


def test_it_finds_a_near_class_that_is_not_among_the_likeliest():
    model, images, labels, radius = hidden_class_problem(20)
    assert survives_margin_attack(model, images, labels, Ball("linf", radius)).all()
    assert evaluate(model, images, labels, radius, preset="fast")["robust"] == 0


def passes_and_shares(model, images, labels, ball):
    passes = []

    def counted(points):
        passes.append(len(points))
        return model(points)

    attack = FastAttack(counted, counted, images, labels, ball, seed=0, batch_size=7)
    attack.run()
    assert max(passes) <= 7
    return sum(passes), attack.shares


def test_it_spends_most_on_images_that_nearly_fall():
    model, images, labels, _ = linear_problem(10, count=1)
    distance = linear_distance(model, images, labels, "linf").item()
    near, far = (
        passes_and_shares(model, images, labels, Ball("linf", share * distance))
        for share in (0.99, 0.1)
    )
    assert near[0] > 2 * far[0]
    assert (near[1].item(), far[1].item()) == pytest.approx((0.01, 0.9), abs=1e-3)


def terraces(images):
    """Outside the first row, a pixel has a gradient only on a narrow slope on each side of grey."""
    steps = (20 * nn.functional.softshrink(images - 0.5, 0.04)).clamp(-0.1, 0.1) + 0.5
    return torch.cat([images[:, :, :1], steps[:, :, 1:]], 2)


def misleading_problem(count=24):
    """Half of the images fall, but only if nearly every pixel moves the right way."""
    linear, images = linear_model(2), torch.full((count, 3, 6, 6), 0.5)
    images[:, :, 0] = torch.rand(count, 3, 6) * 0.4 + 0.3
    linear[1].bias[0] += 0.1 * (linear[1].weight[0] - linear[1].weight[1]).abs().sum()
    model = Preprocessed(linear, terraces)
    labels = model(images).argmax(1)
    towards = (linear[1].weight[1 - labels] - linear[1].weight[labels]).sign().view_as(images)

    def withstands(radius):
        return model(images + radius * towards).argmax(1) == labels

    radius = next(r for r in np.arange(0.05, 0.3, 0.002) if withstands(r).sum() <= count / 2)
    return model, images, labels, float(radius), withstands(radius).numpy()


def test_it_spends_more_by_itself_when_gradients_mislead():
    model, images, labels, radius, robust = misleading_problem()
    assert survives_margin_attack(model, images, labels, Ball("linf", radius)).sum() > 18
    run = evaluation(model, images, labels, radius)
    progress = run.run(one_worker)
    assert (progress.standing(0) == robust).all()
    assert {first_break(run, index) for index in np.flatnonzero(~robust)} == {(radius, "fast")}
    result = summarise(run, "ab")
    assert result["gradients_masked"]
    assert any("longer" in note for note in result["adaptations"])


class Rugged(nn.Module):
    """Many local minima, and in float64, so that no answer depends on its batch."""

    def __init__(self):
        super().__init__()
        self.linear = linear_model(12).double()

    def forward(self, images):
        images = images.double()
        return self.linear.double()(images + 0.003 * (900 * images).sin()).float()


def test_batches_and_order_change_nothing_but_the_seed_does():
    model, images, ball = Rugged().requires_grad_(False), interior_images(12), Ball("linf", 0.003)
    labels = model(images).argmax(1)

    def points(batches, size, seed=0):
        found = torch.zeros_like(images)
        for rows in batches:
            attack = FastAttack(model, model, images[rows], labels[rows], ball, seed, size)
            attack.run()
            found[rows] = attack.points
        return found

    whole = points([torch.arange(12)], 256)
    assert 0 < (model(whole).argmax(1) == labels).sum() < 12
    assert torch.equal(whole, points(torch.randperm(12).split(5), 3))
    assert not torch.equal(whole, points([torch.arange(12)], 256, seed=1))


@pytest.mark.integration
def test_workers_and_interruptions_change_nothing(tmp_path):
    *problem, _ = misleading_problem(12)
    start = partial(evaluation, *problem, curve=[0.3 * problem[-1]])
    whole = start().run(one_worker)
    assert whole.status_of(1, FAST_AGAIN).any()

    def stop_after_a_batch(share, stage):
        if (run.progress.status != before).any():
            raise KeyboardInterrupt

    for interruptions in range(100):
        run = start(folder=tmp_path, batch_size=2)
        before = run.progress.status.copy()
        with suppress(KeyboardInterrupt):
            run.run(one_worker, stop_after_a_batch)
            assert interruptions > 3
            break
    for other in (run.progress, start().run(partial(local_workers, count=2))):
        assert (other.status == whole.status).all()
        np.testing.assert_allclose(other.shares, whole.shares, atol=1e-3)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_curve_is_exact_and_each_image_withstands_few_attacks(norm):
    model, images, labels, radius = linear_problem(10, norm, count=60)
    curve = [radius * quarters / 4 for quarters in range(1, 9)]
    progress = evaluation(model, images, labels, radius, norm=norm, curve=curve).run(one_worker)
    distance = linear_distance(model, images, labels, norm).numpy()
    for index, value in enumerate(progress.radii):
        assert (progress.standing(index) == (distance > value)).all()
    assert (progress.status == 1).sum((0, 1)).max() == 2
    for index, point in progress.examples.items():
        assert Ball(norm, radius).contains(torch.tensor(point)[None], images[[index]])
        assert model(torch.tensor(point)[None]).argmax() == progress.attacked[index]
    assert len(progress.examples) == 8


@pytest.mark.integration
def test_a_bfloat16_view_leaves_the_same_images_standing(monkeypatch):
    trainer = small_trainer({"evaluate.limit": 40})
    while not trainer.finished:
        trainer.advance()
    model, test = trainer.model.requires_grad_(False), trainer.data.test
    problem = (model, torch.tensor(test.pixels), torch.tensor(test.labels), 0.06)
    standing = {}
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr("study.evaluation.views.fast_dtype", lambda _, dtype=dtype: dtype)
        assert (Attacker(model, test.pixels[:16], CPU).view is None) == (dtype == torch.float32)
        progress = evaluation(*problem).run(one_worker)
        standing[dtype] = progress.standing(0)
        assert not progress.status_of(0, FAST_AGAIN).any()
    assert 0 < standing[torch.float32].sum() < (progress.clean == test.labels).sum()
    assert (standing[torch.float32] == standing[torch.bfloat16]).all()


def test_only_a_large_convnet_gets_a_view_that_rounds(monkeypatch):
    monkeypatch.setattr("study.evaluation.views.fast_dtype", lambda _: torch.bfloat16)
    for width, rounds in ((8, False), (128, True)):
        layers = [nn.Conv2d(3, width, 3), nn.ReLU(), nn.Conv2d(width, width, 3), nn.Flatten()]
        model = nn.Sequential(*layers, nn.Linear(width * 12 * 12, 10))
        assert (Attacker(model, interior_images(2, 16).numpy(), CPU).view is not None) == rounds


def test_a_model_that_needs_its_own_memory_layout_keeps_it():
    flatten = Preprocessed(nn.Linear(4 * 4 * 4, 3), lambda maps: maps.view(len(maps), -1))
    model, images = nn.Sequential(nn.Conv2d(3, 4, 3), flatten), interior_images(8)
    result = evaluate(model, images, model(images).argmax(1), 0.5, preset="fast")
    assert (result["clean"], result["robust"]) == (1, 0)
