"""AutoAttack's four attacks, from `pyautoattack` with their standard budgets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pyautoattack import AutoAttack, fab_projections
from pyautoattack.autopgd_base import APGDAttack_targeted
from torch import Tensor

from study.robust.attacks import Model
from study.robust.threat import Ball

PRESETS = {
    "standard": ("apgd-ce", "apgd-t", "fab-t", "square"),
    "apgd": ("apgd-ce", "apgd-t"),
}
TITLES = {"standard": "AutoAttack", "apgd": "APGD-CE + APGD-T"}
MOST_TARGETS = 9
FEWEST_CLASSES_FOR_DLR = 4


def passes(attack: str, classes: int) -> tuple[int, int]:
    """Its passes over an image that withstands it: forward only, and with a gradient."""
    steps = 100 * min(MOST_TARGETS, classes - 1)
    budgets = {"apgd-ce": (0, 100), "apgd-t": (0, steps), "fab-t": (steps, steps)}
    return budgets.get(attack, (5000, 0))


class _TargetedMargin(APGDAttack_targeted):
    def dlr_loss_targeted(self, logits: Tensor, labels: Tensor) -> Tensor:
        rows = torch.arange(len(logits))
        return logits[rows, self.y_target] - logits[rows, labels]


def run_attack(
    name: str,
    model: Model,
    images: Tensor,
    labels: Tensor,
    ball: Ball,
    classes: int,
    seed: int,
    is_close: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """A point for each image: the image itself where the attack claims no success.

    APGD also hands over its best point where `is_close(points, labels)` finds it a near miss.
    """

    def logits(points: Tensor) -> Tensor:
        # After a tie, Square asks about no images at all, which not every model can answer.
        return model(points) if len(points) else points.new_zeros(0, classes)

    norm = {"linf": "Linf", "l2": "L2"}[ball.norm]
    suite = AutoAttack(logits, norm=norm, eps=ball.radius, seed=seed, device=images.device)
    suite.fab.targeted = True
    suite.fab.n_target_classes = suite.apgd_targeted.n_target_classes = min(
        MOST_TARGETS, classes - 1
    )
    if classes < FEWEST_CLASSES_FOR_DLR:
        suite.apgd_targeted.__class__ = _TargetedMargin
    attack = {
        "apgd-ce": suite.apgd,
        "apgd-t": suite.apgd_targeted,
        "fab-t": suite.fab,
        "square": suite.square,
    }[name]
    if is_close and name.startswith("apgd"):
        _hand_over_near_misses(attack, is_close)
    # Each attack reseeds torch's global generators.
    devices = [images.device] if images.is_cuda else []
    with torch.random.fork_rng(devices), torch.no_grad(), _quick_sorting(images.device):
        return attack.perturb(images, labels).detach()


class _TorchSortingWithNumpy:
    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def argsort(self, values: Tensor, dim: int) -> Tensor:
        return torch.from_numpy(values.numpy().argsort(dim))

    def sort(self, values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        order = self.argsort(values, dim)
        return values.gather(dim, order), order


@contextmanager
def _quick_sorting(device: torch.device) -> Iterator[None]:
    """FAB sorts every pixel at every step, and on a CPU NumPy does that five times faster."""
    fab_projections.torch = _TorchSortingWithNumpy() if device.type == "cpu" else torch
    try:
        yield
    finally:
        fab_projections.torch = torch


def _hand_over_near_misses(apgd: Any, is_close: Callable[[Tensor, Tensor], Tensor]) -> None:
    single_run = apgd.attack_single_run

    def watched_run(images: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        best, held, loss, fooling = single_run(images, labels)
        close = held & is_close(best, labels)
        fooling[close] = best[close]
        return best, held & ~close, loss, fooling

    apgd.attack_single_run = watched_run
