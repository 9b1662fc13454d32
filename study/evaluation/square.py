"""The library's Square, working on each query's window instead of on whole images.

It draws the same random numbers, and so makes the same queries. Under L2 it also takes the image
sizes, such as 12 and 24, at which the library's first pattern overruns the border and fails.
"""

from functools import cache
from itertools import product
from typing import Any

import torch
from pyautoattack.square import SquareAttack
from torch import Tensor


class QuickSquare(SquareAttack):
    def attack_single_run(self, images: Tensor, labels: Tensor) -> tuple[None, Tensor]:
        self.eta_rectangles = cache(super().eta_rectangles)
        is_linf = self.norm == "Linf"
        found = self._stripes(images) if is_linf else self._bumps(images)
        rows, best = torch.arange(len(images), device=images.device), found.clone()
        least = self.margin_and_loss(best, labels)[0]
        for query in range(self.n_queries):
            if not (standing := least > 0).all():
                found[rows] = best
                rows, best, least, images, labels = (
                    values[standing] for values in (rows, best, least, images, labels)
                )
                if not len(rows):
                    break
            area = self.p_selection(query) * images[0].numel() / images.shape[1]
            change = self._push if is_linf else self._move_mass
            changed, values = change(best, images, round(area**0.5))
            before = best[changed].clone()
            best[changed] = values
            margins = self.margin_and_loss(best, labels)[0]
            worse = ~(margins < least)
            best[changed] = torch.where(worse[:, None, None, None], before, values)
            least = torch.where(worse, least, margins)
        found[rows] = best
        return None, found

    def _window(self, images: Tensor, side: int) -> Any:
        top, left = (int(self.random_int(0, length - side)) for length in images.shape[2:])
        return ..., slice(top, top + side), slice(left, left + side)

    def _stripes(self, images: Tensor) -> Tensor:
        signs = self.random_choice([*images.shape[:2], 1, images.shape[3]])
        return (images + self.eps * signs).clamp(0, 1)

    def _push(self, best: Tensor, images: Tensor, side: int) -> tuple[Any, Tensor]:
        """A window, and its values at a random corner of the L∞ ball."""
        window = self._window(images, min(max(side, 1), *images.shape[2:]))
        values = best[window] + 2 * self.eps * self.random_choice([images.shape[1], 1, 1])
        centres = images[window]
        return window, values.clamp_(centres - self.eps, centres + self.eps).clamp_(0, 1)

    def _bump(self, images: Tensor, side: int) -> Tensor:
        return self.eta(side) * self.random_choice([*images.shape[:2], 1, 1])

    def _bumps(self, images: Tensor) -> Tensor:
        offsets, side = torch.zeros_like(images), max(1, images.shape[2] // 5)
        border = max(0, images.shape[2] - 5 * side) // 2
        corners = (range(border, border + n // side * side, side) for n in images.shape[2:])
        for top, left in product(*corners):
            tile = offsets[..., top : top + side, left : left + side]
            tile += self._bump(images, side)[..., : tile.shape[2], : tile.shape[3]]
        return (images + self.normalize(offsets) * self.eps).clamp(0, 1)

    def _move_mass(self, best: Tensor, images: Tensor, side: int) -> tuple[Any, Tensor]:
        """Empties one window into a bump in another, and rescales the whole to the L2 radius."""
        side = min(max(side, 3) | 1, *images.shape[2:])
        filled, emptied = self._window(images, side), self._window(images, side)
        offsets = best - images
        unspent = (self.eps**2 - _energy(offsets).sum(1, keepdim=True)).clamp_min(0)
        bump = self._bump(images, side) + _unit(offsets[filled])
        freed = _energy(offsets[emptied])
        offsets[emptied] = 0
        freed += _energy(offsets[filled])
        offsets[filled] = _unit(bump) * (unspent / images.shape[1] + freed).sqrt()
        scale = self.eps / (_energy(offsets).sum(1, keepdim=True).sqrt() + 1e-12)
        return ..., offsets.mul_(scale).add_(images).clamp_(0, 1)


def _energy(values: Tensor) -> Tensor:
    """The sum of squares in each channel."""
    return torch.linalg.vector_norm(values, dim=(2, 3), keepdim=True).square()


def _unit(values: Tensor) -> Tensor:
    return values / (1e-12 + _energy(values).sqrt())
