"""The presets, and AutoAttack's four attacks from `pyautoattack` with their standard budgets."""

from collections.abc import Callable
from typing import Any

import torch
from pyautoattack import AutoAttack
from pyautoattack.autopgd_base import APGDAttack_targeted
from torch import Tensor

from study.evaluation.projections import quick_projections
from study.evaluation.square import QuickSquare
from study.robust.attacks import Model
from study.robust.threat import Ball

AUTOATTACK, FAST = ("apgd-ce", "apgd-t", "fab-t", "square"), "fast"
PRESETS = {
    "standard": (*AUTOATTACK, FAST),
    "fast": (FAST,),
    "apgd": ("apgd-ce", "apgd-t"),
}
TITLES = {"standard": "AutoAttack", "fast": "Fast attack", "apgd": "APGD-CE + APGD-T"}
MOST_TARGETS = 9
FEWEST_CLASSES_FOR_DLR = 4

IsClose = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes points, their images and their labels, and says which points are near misses."""


def passes(attack: str, classes: int) -> tuple[int, int]:
    """Its passes over an image that withstands it: forward only, and with a gradient.

    For `fast` they are typical, since it spends more on some images than on others.
    """
    steps = 100 * min(MOST_TARGETS, classes - 1)
    budgets = {"apgd-ce": (0, 100), "apgd-t": (0, steps), "fab-t": (steps, steps)}
    return (budgets | {"square": (5000, 0), FAST: (20, 20 + steps // 30)})[attack]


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
    is_close: IsClose | None = None,
) -> Tensor:
    """A point for each image: the image itself where the attack claims no success.

    Where its best point is a near miss by `is_close`, that point is returned too.
    """
    norm = {"linf": "Linf", "l2": "L2"}[ball.norm]
    suite = AutoAttack(model, norm=norm, eps=ball.radius, seed=seed, device=images.device)
    suite.square.__class__ = QuickSquare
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
    near_misses = _watch(attack, ball, is_close) if is_close else []
    # Each attack reseeds torch's global generators.
    devices = [images.device] if images.is_cuda else []
    with torch.random.fork_rng(devices), torch.no_grad(), quick_projections():
        found = attack.perturb(images, labels).detach()
    for image, point in near_misses:
        found[(images == image).flatten(1).all(1) & (found == images).flatten(1).all(1)] = point
    return found


def _watch(attack: Any, ball: Ball, is_close: IsClose) -> list[tuple[Tensor, Tensor]]:
    """A list that fills with images and their near misses, which the library would discard."""
    single_run, near_misses = attack.attack_single_run, list[tuple[Tensor, Tensor]]()

    def watched_run(images: Tensor, labels: Tensor, **options: Any) -> Any:
        result = single_run(images, labels, **options)
        # FAB gives its best points alone, APGD gives them first, and Square last.
        best = result if isinstance(result, Tensor) else result[0 if len(result) > 2 else -1]
        best = ball.project(best, images)
        close = is_close(best, images, labels)
        near_misses.extend(zip(images[close], best[close], strict=True))
        return result

    attack.attack_single_run = watched_run
    return near_misses
