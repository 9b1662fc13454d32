"""The preset `fast`: rounds that spend more and more on fewer and fewer images.

Progress is measured as the share of an image's clean margin to a class that is left at a point.
Each round takes the pairs of an image and a class whose share has been lowest. Every choice and
every random number depends on one image alone, so the batch does not change the result.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from study.robust.attacks import Model
from study.robust.margin_attack import TARGETS, VALIDATION, Descent, descend
from study.robust.random_search import Search, search
from study.robust.threat import Ball

# With more classes than `TARGETS`, noise finds unlikely ones whose logits move easily.
NOISE_QUERIES, SENSITIVE_TARGETS = 12, 5
ANY = torch.inf


@dataclass(frozen=True)
class Restarts:
    """Descents from random points, for each image's closest classes with a share `below` this."""

    below: float
    classes: int
    repeats: int
    descent: Descent
    closest_below: float = ANY
    """Only for images whose closest class has a share below this."""


@dataclass(frozen=True)
class Probe:
    """A search without gradients, for each image with a share `below` this."""

    below: float
    budget: Search
    from_stripes: bool = False
    """Start as Square does, not from the best point so far."""


Round = Restarts | Probe

_UNTIL_STUCK = (-ANY,) * 4 + (1.0,)
# Under L2, a ViT's worst points put most of their length into one patch. The margin falls slowly
# until that patch takes over, and long steps without momentum get there soonest.
_LEAPING = Descent(12, (0.15, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9), 0, first_step=20)
_STRIDING = Descent(16, (-ANY,) * 7 + (0.5, 0.6, 0.7, 0.8, 0.9), 0, first_step=6)
# Under L∞ the first look at each class is the validation attack, giving up later.
_SCANS = {"linf": Descent(VALIDATION.steps, (0.2, 0.5, 0.65, 0.75, 0.8, 0.85)), "l2": _LEAPING}
# One whole descent for every image, so that the search starts where gradients are stuck.
_FIRST_ROUND = Restarts(ANY, 1, 1, Descent(8, ()))
_WIDE_ROUNDS: dict[str, tuple[Round, ...]] = {
    "linf": (
        Restarts(0.35, 4, 1, Descent(10, _UNTIL_STUCK)),
        Restarts(0.6, 9, 1, Descent(10, _UNTIL_STUCK), closest_below=0.1),
    ),
    "l2": (
        Restarts(0.65, 9, 1, _STRIDING, closest_below=0.35),
        Restarts(0.7, 9, 1, _STRIDING, closest_below=0.2),
        Restarts(0.5, 9, 1, _STRIDING, closest_below=0.1),
    ),
}
_NARROW_ROUNDS: tuple[Round, ...] = (
    Restarts(0.2, 3, 2, Descent(12, _UNTIL_STUCK, momentum=0.75)),
    Restarts(0.1, 3, 3, Descent(25, _UNTIL_STUCK)),
    Restarts(0.03, 2, 3, Descent(60, _UNTIL_STUCK, momentum=0.75)),
    Probe(ANY, Search(192, 16, widest=0.35)),
)
_SMOOTHED = Descent(40, (), momentum=0.8, jitter=0.6)
_LONG_ROUNDS: tuple[Round, ...] = (
    Restarts(ANY, 3, 1, _SMOOTHED),
    Probe(ANY, Search(1000, 100, widest=0.35)),
    Restarts(0.5, 4, 2, _SMOOTHED),
    Probe(0.5, Search(2000, 200, widest=0.7), from_stripes=True),
    Probe(0.25, Search(3000, 300, widest=0.2, never_gives_up_below=0.05)),
)


class FastAttack:
    """One batch under attack. No more than `batch_size` points go through a model at once."""

    def __init__(
        self,
        view: Model,
        model: Model,
        images: Tensor,
        labels: Tensor,
        ball: Ball,
        seed: int,
        batch_size: int,
    ) -> None:
        """Gradients come from `view`, which may round. A search would select that noise."""
        self.view, self.model, self.images, self.labels = view, model, images, labels
        self.ball, self.batch_size = ball, batch_size
        self.keys = [(seed % 2**64, zlib.crc32(image.tobytes())) for image in images.cpu().numpy()]
        self.all = torch.arange(len(images), device=images.device)
        self.gaps = self._margins(self.all, self._logits(images)).clamp_min(1e-30)
        self.by_class = torch.ones_like(self.gaps).scatter(1, labels[:, None], torch.inf)
        self.points = images.clone()
        self.shares = torch.ones(len(images), device=images.device)
        """The lowest share of each image, at `points`. It is 0 for a claimed success."""
        self.search_gains = torch.zeros_like(self.shares)
        """The share that searching removed from the best points that gradients had found."""

    @torch.no_grad()
    def run(self, for_longer: bool = False) -> None:
        rivals, scan = self._first_rivals(), _SCANS[self.ball.norm]
        for group in (rivals[:, :1], rivals[:, 1:]):
            self._descend(self.all.repeat(group.shape[1]), group.T.flatten(), scan, None)
        rounds = (_FIRST_ROUND, *_WIDE_ROUNDS[self.ball.norm], *_NARROW_ROUNDS)
        for number, stage in enumerate(rounds + (_LONG_ROUNDS if for_longer else ()), 1):
            if isinstance(stage, Restarts):
                self._restart(stage, number)
            else:
                close = self.all[(self.shares > 0) & (self.shares < stage.below)]
                for rows in close.split(self.batch_size) if len(close) else ():
                    self._probe(rows, stage, number)

    def _first_rivals(self) -> Tensor:
        gaps = self.gaps.scatter(1, self.labels[:, None], torch.inf)
        wrong = gaps.shape[1] - 1
        likeliest = gaps.topk(min(TARGETS, wrong), largest=False).indices
        if wrong <= TARGETS:
            return likeliest
        movement = torch.zeros_like(gaps)
        for query in range(NOISE_QUERIES):
            noise = self._noise(self.all, 0, torch.full_like(self.all, query))
            points = self.ball.edge(noise, self.images)
            movement += (self._margins(self.all, self._logits(points)) / gaps - 1).square()
        movement.scatter_(1, likeliest, -1).scatter_(1, self.labels[:, None], -1)
        sensitive = movement.topk(min(SENSITIVE_TARGETS, wrong - TARGETS)).indices
        return torch.cat([likeliest, sensitive], 1)

    def _restart(self, stage: Restarts, number: int) -> None:
        count = min(stage.classes, self.gaps.shape[1] - 1)
        shares, classes = self.by_class.topk(count, largest=False)
        chosen = (shares < stage.below) & (shares[:, :1] < stage.closest_below)
        attempts, rows = chosen.T.repeat(stage.repeats, 1).nonzero().T
        self._descend(rows, classes[rows, attempts % count], stage.descent, (number, attempts))

    def _descend(
        self, rows: Tensor, rivals: Tensor, descent: Descent, starts: tuple[int, Tensor] | None
    ) -> None:
        """An image may be in `rows` several times. `starts` keys the random starting points."""
        waiting = torch.arange(len(rows), device=rows.device)
        while len(waiting := waiting[self.shares[rows[waiting]] > 0]):
            pairs, waiting = waiting[: self.batch_size], waiting[self.batch_size :]
            owners = rows[pairs]
            images, labels = self.images[owners], self.labels[owners]
            noise = self._noise(owners, starts[0], starts[1][pairs]) if starts else None
            best, least = images.clone(), torch.ones_like(self.shares[owners])
            visits = descend(self.view, images, labels, rivals[pairs], self.ball, descent, noise)
            for live, points, logits in visits:
                shares = self._observe(owners[live], logits)
                lower = shares < least[live]
                best[live[lower]], least[live[lower]] = points[lower], shares[lower]
            self._keep(owners, best, least)

    def _probe(self, rows: Tensor, stage: Probe, number: int) -> None:
        def loss(live: Tensor, points: Tensor) -> Tensor:
            return self._observe(rows[live], self.model(points))

        images, start = self.images[rows], self.points[rows]
        if stage.from_stripes:
            stripes = self._noise(rows, number, torch.ones_like(rows))[:, :, :1].expand_as(images)
            start = self.ball.edge(stripes, images)
        generators = [self._generator(row, number, 0) for row in rows.tolist()]
        points, least, first = search(loss, images, start, self.ball, stage.budget, generators)
        if not stage.from_stripes:
            self.search_gains[rows] += first - least
            self.shares[rows] = first.clamp_min(1e-30)  # Free of the view's rounding.
        self._keep(rows, points, least)

    def _observe(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Note every class's share at these points, and return each point's lowest."""
        labels = self.labels[rows]
        shares = (self._margins(rows, logits) / self.gaps[rows]).nan_to_num_(0)
        shares.scatter_(1, labels[:, None], torch.inf)
        self.by_class.scatter_reduce_(0, rows[:, None].expand_as(shares), shares, "amin")
        return torch.where(logits.argmax(1) == labels, shares.amin(1).clamp_min(1e-30), 0)

    def _keep(self, rows: Tensor, points: Tensor, shares: Tensor) -> None:
        """Of an image's points, the first of the lowest replaces its best, if it is lower."""
        lowest = self.shares.scatter_reduce(0, rows, shares, "amin")
        better = ((shares == lowest[rows]) & (shares < self.shares[rows])).nonzero()[:, 0]
        first = torch.full_like(self.all, len(rows)).scatter_reduce(0, rows[better], better, "amin")
        chosen = first[first < len(rows)]
        self.points[rows[chosen]], self.shares = points[chosen], lowest

    def _margins(self, rows: Tensor, logits: Tensor) -> Tensor:
        return logits.gather(1, self.labels[rows, None]) - logits

    @torch.no_grad()
    def _logits(self, points: Tensor) -> Tensor:
        return torch.cat([self.model(part) for part in points.split(self.batch_size)])

    def _generator(self, row: int, stage: int, attempt: int) -> np.random.Generator:
        return np.random.default_rng([*self.keys[row], stage, attempt])

    def _noise(self, rows: Tensor, stage: int, attempts: Tensor) -> Tensor:
        draws = [
            self._generator(row, stage, attempt).random(self.images.shape[1:], np.float32)
            for row, attempt in zip(rows.tolist(), attempts.tolist(), strict=True)
        ]
        return torch.from_numpy(np.stack(draws)).to(self.images.device) * 2 - 1
