"""Attacks a batch on the fast view, and lets the float32 model judge the result."""

import logging
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from study.evaluation import query_cache
from study.evaluation.autoattack import FAST, run_attack
from study.evaluation.views import float32_view, rounding_view
from study.logs import note
from study.models.fast.graph_cache import GraphCache
from study.models.fast.view import FastView
from study.models.hardware import to_device, to_images, true_float32
from study.models.memory import BatchLimit, Model, images_that_fit, within
from study.models.modules import frozen_copy
from study.robust.fast_attack import FastAttack
from study.robust.threat import Ball

EXAMPLES = 8
FAST_AGAIN = "fast, for longer"
FAST_RUNS = (FAST, FAST_AGAIN)
# Square keeps any query that lowers its loss, so on a view it also selects rounding noise, and
# gets about half as far. It runs in float32 where these shares of the margin, or less, were left.
LEFT_BY_FAST, LEFT_BY_SQUARE = 0.25, 0.5


class Status(IntEnum):
    """How an image stands against one attack at one radius."""

    UNTRIED = 0
    HELD = 1
    DISPUTED = 2
    """The view's rounding may have decided it, so the attack must run in float32."""
    BROKEN = 3


@dataclass(frozen=True)
class Attack:
    name: str
    ball: Ball
    seed: int
    logit_scale: float
    on_float32: bool
    batch_size: int = 256
    """For `fast`, whose batches hold more images than go through the model at once."""


@dataclass(frozen=True)
class Batch:
    attack: Attack | None
    """None asks only for the clean predictions."""
    indices: np.ndarray
    pixels: np.ndarray
    labels: np.ndarray
    shares: np.ndarray | None = None
    """The share of each image's margin that `fast` left."""

    def part(self, rows: slice) -> "Batch":
        shares = None if self.shares is None else self.shares[rows]
        return Batch(self.attack, self.indices[rows], self.pixels[rows], self.labels[rows], shares)


@dataclass(frozen=True)
class BatchResult:
    attack: Attack | None
    indices: np.ndarray
    predictions: np.ndarray
    findings: np.ndarray
    """A `Status` for each attacked image, or the gap between a clean one's top two logits."""
    examples: dict[int, np.ndarray] = field(default_factory=dict)
    measures: np.ndarray | None = None
    """From `fast`, two rows: the share of each margin left, and the share that its search took."""
    room: int | None = None
    """How many images the worker's GPU has memory for."""


def pick_examples(indices: list[int]) -> list[int]:
    """A few, in a fixed scrambled order: test sets are sorted by class."""
    return sorted(indices, key=lambda index: index * 2654435761 % 2**32)[:EXAMPLES]


class Attacker:
    def __init__(self, model: nn.Module, sample: np.ndarray, device: torch.device) -> None:
        logging.getLogger("auto-attack").setLevel(logging.ERROR)
        self.model, self.device = frozen_copy(model).to(device).float(), device
        self.graphs = GraphCache()
        with true_float32():
            images = to_images(sample, device)
            self.room = images_that_fit(self.model, images)
            self.limit = BatchLimit("attacks", self.room)
            self.limit.attempt(lambda rows: self._make_views(images[:rows]), len(images))

    def _make_views(self, sample: Tensor) -> None:
        self.exact = float32_view(self.model, sample)
        self.view, self.view_error = rounding_view(self.model, sample)

    def __call__(self, batch: Batch) -> BatchResult:
        """Only the model's passes are split to fit, so an attack draws the same random numbers."""
        is_fast = batch.attack and batch.attack.name in FAST_RUNS
        count = batch.attack.batch_size if batch.attack and is_fast else len(batch.indices)
        result = self.limit.attempt(partial(self._attack, batch), count, self.graphs.clear)
        if isinstance(self.view, FastView) and self.view.overflowed:
            note("Attacks go on in float32, since float16 overflows.")
            self.view, self.view_error = None, 0.0
            return self(batch)
        return replace(result, room=self.room) if self.device.type == "cuda" else result

    @torch.no_grad()
    @true_float32()
    def _attack(self, batch: Batch, at_once: int) -> BatchResult:
        def limited(network: Model) -> Model:
            return within(self.graphs.running(network, self.room), at_once)

        model, exact = limited(self.model), limited(self.exact)
        images, labels = to_images(batch.pixels, self.device), to_device(batch.labels, self.device)
        attack = batch.attack
        if attack is None:
            logits = model(images)
            top = logits.topk(2).values
            gaps = (top[:, 0] - top[:, 1]).cpu().numpy()
            return BatchResult(None, batch.indices, _predict(logits, labels).cpu().numpy(), gaps)

        view = None if attack.on_float32 or self.view is None else limited(self.view)
        measures = None
        if attack.name in FAST_RUNS:
            found, doubted, measures = self._run_fast(attack, view, exact, images, labels, at_once)
        else:
            found, doubted = self._run_library(attack, view, exact, images, labels, batch.shares)
        points = attack.ball.project(found, images)
        logits = torch.cat([model(part) for part in points.split(attack.batch_size)])
        predictions = _predict(logits, labels)
        broken = (predictions != labels) & attack.ball.contains(points, images)
        status = torch.full_like(labels, Status.HELD)
        if view is not None:
            status[doubted | (margin(logits, labels) <= 2 * self.view_error)] = Status.DISPUTED
        status[broken] = Status.BROKEN
        rows = {int(batch.indices[row]): row for row in broken.nonzero()[:, 0].tolist()}
        examples = {i: points[rows[i]].cpu().numpy().copy() for i in pick_examples(list(rows))}
        findings = status.cpu().numpy()
        return BatchResult(
            attack, batch.indices, predictions.cpu().numpy(), findings, examples, measures
        )

    def _run_fast(
        self,
        attack: Attack,
        view: Model | None,
        exact: Model,
        images: Tensor,
        labels: Tensor,
        at_once: int,
    ) -> tuple[Tensor, Tensor, np.ndarray]:
        """Each image's best point, whether the view claims it as a success, and the measures."""
        fast = FastAttack(view or exact, exact, images, labels, attack.ball, attack.seed, at_once)
        fast.run(for_longer=attack.name == FAST_AGAIN)
        measures = torch.stack([fast.shares, fast.search_gains]).cpu().numpy()
        return fast.points, fast.shares == 0, measures

    def _run_library(
        self,
        attack: Attack,
        view: Model | None,
        exact: Model,
        images: Tensor,
        labels: Tensor,
        shares: np.ndarray | None,
    ) -> tuple[Tensor, Tensor]:
        """The points found, and the images for which the view's word is not enough."""
        network, is_square = view or exact, attack.name == "square"
        clean = network(images)
        # The library passes over an image that the model it attacks already gets wrong.
        doubted = clean.argmax(1) != labels
        if view is not None and is_square and shares is not None:
            doubted |= to_device(shares, self.device) <= LEFT_BY_FAST

        def target(points: Tensor) -> Tensor:
            return network(points) * attack.logit_scale

        def is_close(points: Tensor, originals: Tensor, truth: Tensor) -> Tensor:
            slack = LEFT_BY_SQUARE * margin(exact(originals), truth) if is_square else 0
            return margin(exact(points), truth) <= slack + 2 * self.view_error

        cached = self._repeats_queries(attack, images)
        found = images.clone()
        if not doubted.all():
            found[~doubted] = run_attack(
                attack.name,
                query_cache.with_query_cache(target, attack.ball.radius) if cached else target,
                *(images[~doubted], labels[~doubted], attack.ball, clean.shape[1], attack.seed),
                is_close=None if view is None else is_close,
            )
        return found, doubted | (found != images).flatten(1).any(1)

    def _repeats_queries(self, attack: Attack, images: Tensor) -> bool:
        is_tiny = images.is_cpu and images[0].numel() <= query_cache.MOST_VALUES
        return (attack.name, attack.ball.norm) == ("square", "linf") and is_tiny


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    rivals = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return logits.gather(1, labels[:, None])[:, 0] - rivals


def _predict(logits: Tensor, labels: Tensor) -> Tensor:
    """Logits with a NaN in them never count as right."""
    return torch.where(logits.isnan().any(1), (labels + 1) % logits.shape[1], logits.argmax(1))
