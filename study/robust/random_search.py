"""An attack without gradients, after Square (Andriushchenko et al., 2020).

It pushes one square window at a time up or down, and keeps the change if that lowers the loss.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from study.robust.threat import Ball

# A window's side, as a share of the image's.
NARROWEST = 0.04


@dataclass(frozen=True)
class Search:
    queries: int
    patience: int
    """An image is given up when its gain in so many queries, kept up to the end, is too little."""
    widest: float
    """The first windows' side, as a share of the image's. Later ones are narrower."""
    never_gives_up_below: float = 0.0


def search(
    loss: Callable[[Tensor, Tensor], Tensor],
    images: Tensor,
    points: Tensor,
    ball: Ball,
    budget: Search,
    generators: list[np.random.Generator],
) -> tuple[Tensor, Tensor, Tensor]:
    """The best points, their losses, and the losses of the `points` that it started from.

    `loss(rows, points)` is 0 for a success, and positive otherwise.
    """
    rows = torch.arange(len(images), device=images.device)
    points, first = points.clone(), loss(rows, points)
    least, rows = first.clone(), rows[first > 0]
    for done in range(0, budget.queries, budget.patience):
        if not len(rows):
            break
        shape = (budget.patience, 3 + images.shape[1])
        draws = np.stack([generators[row].random(shape, np.float32) for row in rows.tolist()], 1)
        widest = budget.widest * (2 * NARROWEST / budget.widest) ** (done / budget.queries)
        windows = _windows(torch.from_numpy(draws).to(images.device), widest, images.shape)
        centres, best, lowest = images[rows], points[rows], least[rows]
        push = 2 * ball.pixel_size(images)
        for columns, lines in zip(*windows, strict=True):
            change = push * columns * lines
            tried = ball.project(best + change, centres)
            # A window that is at that end already goes to the other one.
            stuck = (tried == best).flatten(1).all(1)[:, None, None, None]
            tried = torch.where(stuck, ball.project(best - change, centres), tried)
            losses = loss(rows, tried)
            best = torch.where((losses < lowest)[:, None, None, None], tried, best)
            lowest = torch.minimum(lowest, losses)
        expected = (least[rows] - lowest) * (budget.queries - done) / budget.patience
        points[rows], least[rows] = best, lowest
        rows = rows[(lowest > 0) & (lowest <= expected.clamp_min(budget.never_gives_up_below))]
    return points, least, first


def _windows(draws: Tensor, widest: float, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """For each query and image, two factors whose product is ±1 inside a window and 0 outside."""
    share = NARROWEST * (widest / NARROWEST) ** draws[..., :1]

    def span(length: int, place: Tensor) -> Tensor:
        side = (share * length).round().clamp_min(1)
        # Windows may hang over the border, so that every pixel is as likely to be inside.
        offsets = torch.arange(length, device=draws.device) - (place * (length + side - 1)).floor()
        return (offsets <= 0) & (offsets > -side)

    signs = torch.where(draws[..., 3:, None, None] < 0.5, -1.0, 1.0)
    columns = signs * span(shape[3], draws[..., 1:2])[:, :, None, None, :]
    return columns, span(shape[2], draws[..., 2:3])[:, :, None, :, None]
