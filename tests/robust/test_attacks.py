from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from study.robust.attacks.n_fgsm import NFgsm
from study.robust.attacks.pgd import Pgd
from study.robust.attacks.pgd_decay import PgdDecay
from study.robust.margin_attack import survives_margin_attack
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings
from tests.helpers import interior_images, linear_distance, linear_model

NORMS = ["linf", "l2"]


def attack(model, images, labels, ball, steps=20):
    start = ball.uniform(images.shape, torch.Generator().manual_seed(0))
    loss = partial(F.cross_entropy, target=labels, reduction="none")
    return Pgd(TrainSettings(attack_steps=steps)).perturb(model, loss, images, start, ball)


@pytest.mark.parametrize("norm", NORMS)
def test_pgd_finds_a_linear_models_worst_point(norm):
    model, images, labels = linear_model(2), interior_images(16), torch.zeros(16).long()
    towards = (model[1].weight[1] - model[1].weight[0]).view(3, 6, 6)
    worst = 0.1 * (towards.sign() if norm == "linf" else towards / towards.norm())
    offsets = attack(model, images, labels, Ball(norm, 0.1)) - images
    gain = (offsets * towards).sum((1, 2, 3)) / (worst * towards).sum()
    assert gain.min() > (0.9999 if norm == "linf" else 0.97)


@given(st.sampled_from(NORMS), st.floats(1e-4, 0.99), st.integers(1, 4), st.integers(0, 999))
def test_attacks_stay_inside_the_ball_and_the_box(norm, radius, steps, seed):
    torch.manual_seed(seed)
    images = (3 * torch.rand(6, 3, 6, 6) - 1).clamp(0, 1)
    points = attack(linear_model(3), images, torch.randint(3, (6,)), Ball(norm, radius), steps)
    lengths = (points - images).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    assert lengths.max() <= radius + 1e-6
    assert 0 <= points.min() <= points.max() <= 1
    assert Ball(norm, radius).contains(points, images).all()


@pytest.mark.parametrize("norm", NORMS)
def test_points_outside_are_not_contained(norm):
    ball, images = Ball(norm, 0.1), torch.zeros(4, 3, 4, 4)
    points = images.clone()
    points[:, 0, 0, 0] = torch.tensor([0.1, 0.1001, -0.01, torch.nan])
    assert ball.contains(points, images).tolist() == [True, False, False, False]


@pytest.mark.parametrize(("scale", "length"), [(1e-42, 1), (1e-25, 1), (1e30, 1), (0, 0)])
def test_an_l2_step_is_whole_or_none(scale, length):
    step = Ball("l2", 1).direction(scale * torch.randn(3, 3, 4, 4))
    torch.testing.assert_close(step.flatten(1).norm(dim=1), torch.full((3,), float(length)))


@pytest.mark.parametrize("scale", [1, 5000])
@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("norm", NORMS)
def test_the_validation_attack_is_exact_on_a_linear_model(norm, classes, scale):
    model, images = linear_model(classes, scale=scale), interior_images(200)
    labels = model(images).argmax(1)
    distance = linear_distance(model, images, labels, norm)
    radius = distance.quantile(0.5).item()
    standing = survives_margin_attack(model, images, labels, Ball(norm, radius))
    assert torch.equal(standing, distance > radius)


def test_the_validation_attack_is_not_put_off_by_a_useless_first_step():
    images, radius = interior_images(1), 0.1

    def dipping(points):
        """A full step jumps over the dip, to where the margin is as before."""
        offsets = (points - images) / radius
        margin = 0.5 + (offsets * (offsets + 1) * 4).mean((1, 2, 3))
        return torch.stack([margin, torch.zeros_like(margin)], 1)

    assert not survives_margin_attack(dipping, images, torch.tensor([0]), Ball("linf", radius))


def test_shrinking_steps_close_in_on_a_peak_that_equal_steps_jump_over():
    images, ball = interior_images(1), Ball("linf", 0.1)
    peak = images + torch.linspace(-0.09, 0.09, 6)

    def distance(kind):
        attack, start = kind(TrainSettings(attack_steps=2)), torch.zeros_like(images)
        points = attack.perturb(lambda x: x, lambda x: -((x - peak) ** 2), images, start, ball)
        return (points - peak).abs().max().item()

    assert distance(PgdDecay) == pytest.approx(0.09 - 0.05, abs=1e-6)
    assert distance(Pgd) == pytest.approx(0.09 + 0.025, abs=1e-6)


def test_n_fgsm_steps_once_from_its_noise_and_is_not_projected():
    model, images = linear_model(2), interior_images(20)
    labels, ball = torch.zeros(20, dtype=torch.long), Ball("linf", 0.05)
    start = 2 * ball.uniform(images.shape, torch.Generator().manual_seed(0))
    loss = partial(F.cross_entropy, target=labels, reduction="none")
    moved = NFgsm(TrainSettings()).perturb(model, loss, images, start, ball) - images
    uphill = (model[1].weight[1] - model[1].weight[0]).sign().view(3, 6, 6)
    torch.testing.assert_close(moved, start + 0.05 * uphill)
    assert moved.abs().max() > 0.14
