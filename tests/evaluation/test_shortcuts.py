"""Our quicker parts of the library give its results."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyautoattack import fab_base, fab_projections
from pyautoattack.square import SquareAttack
from torch import nn

from study.evaluation.projections import quick_projections
from study.evaluation.square import QuickSquare
from study.robust.threat import Ball


@given(st.sampled_from(["linf", "l2"]), st.floats(-4, 2), st.floats(-3, 3), st.integers(0, 999))
def test_the_projections_are_the_librarys(norm, log_distance, log_scale, seed):
    """With saturated pixels, dead ones, and planes that lie outside [0, 1]."""
    torch.manual_seed(seed)
    points = (1.4 * torch.rand(20, 200) - 0.2).clamp(0, 1)
    normals = 10**log_scale * torch.randn(20, 200) * (torch.rand(20, 200) > 0.2)
    offsets = (normals * points).sum(1) + 10 ** (log_distance + log_scale) * torch.randn(20)
    name = f"projection_{norm}"
    with quick_projections():
        assert getattr(fab_base, name) is not getattr(fab_projections, name)
        ours = getattr(fab_base, name)(points, normals, offsets)
    theirs = getattr(fab_base, name)(points.double(), normals.double(), offsets.double())
    torch.testing.assert_close(ours, theirs.float(), rtol=1e-3, atol=1e-5)


@pytest.fixture
def float64():
    """Under L2 two bumps can cancel, and Square then rescales what rounding left of them."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize("shape", [(3, 8, 8), (3, 16, 16), (1, 10, 17)])
def test_square_makes_the_librarys_queries(norm, shape):
    images = (1.4 * torch.rand(12, *shape) - 0.2).clamp(0, 1)
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 5)).requires_grad_(False)
    model[1].bias -= model(images).mean(0)
    asked = {SquareAttack: [], QuickSquare: []}
    for kind, queries in asked.items():

        def logits(points, queries=queries):
            queries.append(points.clone())
            return model(points)

        attack = kind(logits, norm, n_queries=150, eps=0.015 if norm == "Linf" else 0.25)
        queries.append(attack.perturb(images, model(images).argmax(1)))
    theirs, ours = asked.values()
    assert 0 < (theirs[-1] != images).flatten(1).any(1).sum() < 12
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0 if norm == "Linf" else 1e-4)


@pytest.mark.parametrize("shape", [(4, 4), (12, 12), (24, 24), (19, 7), (7, 30)])
def test_square_under_l2_takes_any_size(shape):
    images = torch.rand(4, 3, *shape)
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 5)).requires_grad_(False)
    found = QuickSquare(model, "L2", n_queries=50, eps=3).perturb(images, model(images).argmax(1))
    assert not torch.equal(found, images)
    assert Ball("l2", 3).contains(found, images).all()
