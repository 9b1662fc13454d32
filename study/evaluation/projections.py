"""FAB's projections with less work. On a small network the library's cost more than it does."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from pyautoattack import fab_base
from torch import Tensor


def _onto_plane(points: Tensor, normals: Tensor, offsets: Tensor, norm: str) -> Tensor:
    """The shortest step within [0, 1] onto the plane `normals · x = offsets`, or towards it.

    Each pixel moves at its own speed until it meets 0 or 1. The distance covered is concave and
    piecewise linear in time, so Newton's method is exact in a few steps, with nothing to sort.
    """
    excess = (normals * points).sum(1, keepdim=True) - offsets[:, None]
    signs, weights = normals.sign().mul_(-excess.sign()), normals.abs()
    room = (0.5 - points).mul_(signs).add_(0.5)
    speeds = weights.sign() if norm == "linf" else weights
    slopes = weights * speeds
    time, moved = torch.zeros_like(excess), torch.zeros_like(points)
    missing, rate = excess.abs(), slopes.sum(1, keepdim=True)
    while (unfinished := (missing > 1e-6 * excess.abs()) & (rate > 0)).any():
        time += torch.where(unfinished, missing / rate, 0)
        torch.minimum(speeds * time, room, out=moved)
        missing = excess.abs() - torch.linalg.vecdot(weights, moved)[:, None]
        before, rate = rate, torch.linalg.vecdot(slopes, (room - moved).sign_())[:, None]
        missing *= unfinished & (rate < before)  # If no pixel has stopped, the rest is rounding.
    return moved.mul_(signs)


@contextmanager
def quick_projections() -> Iterator[None]:
    """FAB projects twice at every step, and the library sorts all pixels to do so."""
    originals = fab_base.projection_linf, fab_base.projection_l2
    fab_base.projection_linf = partial(_onto_plane, norm="linf")
    fab_base.projection_l2 = partial(_onto_plane, norm="l2")
    try:
        yield
    finally:
        fab_base.projection_linf, fab_base.projection_l2 = originals
