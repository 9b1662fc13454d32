"""Attacks a batch on the fast view, and lets the float32 model judge the result."""

import logging
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from study.evaluation import query_cache
from study.evaluation.autoattack import run_attack
from study.models.classifier import Classifier
from study.models.fast.view import FastView
from study.models.hardware import to_device, to_images, true_float32
from study.models.modules import frozen_copy
from study.robust.attacks import Model
from study.robust.threat import Ball

EXAMPLES = 8


class Status(IntEnum):
    """How an image stands against one attack at one radius."""

    UNTRIED = 0
    HELD = 1
    DISPUTED = 2
    """The fast view and the float32 model disagreed, so the attack must run again on the latter."""
    BROKEN = 3


@dataclass(frozen=True)
class Attack:
    name: str
    ball: Ball
    seed: int
    logit_scale: float
    on_float32: bool


@dataclass(frozen=True)
class Batch:
    attack: Attack | None
    """None asks only for the clean predictions."""
    indices: np.ndarray
    pixels: np.ndarray
    labels: np.ndarray

    def part(self, rows: slice) -> "Batch":
        return replace(
            self, indices=self.indices[rows], pixels=self.pixels[rows], labels=self.labels[rows]
        )


@dataclass(frozen=True)
class BatchResult:
    attack: Attack | None
    indices: np.ndarray
    predictions: np.ndarray
    findings: np.ndarray
    """A `Status` for each attacked image, or the gap between a clean one's top two logits."""
    examples: dict[int, np.ndarray] = field(default_factory=dict)


def pick_examples(indices: list[int]) -> list[int]:
    """A few, in a fixed scrambled order: test sets are sorted by class."""
    return sorted(indices, key=lambda index: index * 2654435761 % 2**32)[:EXAMPLES]


class Attacker:
    def __init__(self, model: nn.Module, sample: np.ndarray, device: torch.device) -> None:
        logging.getLogger("auto-attack").setLevel(logging.ERROR)
        self.model, self.device = frozen_copy(model).to(device).float(), device
        self.view, self.view_error = _faithful_view(self.model, to_images(sample, device))

    @torch.no_grad()
    @true_float32()
    def __call__(self, batch: Batch) -> BatchResult:
        images, labels = to_images(batch.pixels, self.device), to_device(batch.labels, self.device)
        logits = self.model(images)
        if batch.attack is None:
            top = logits.topk(2).values
            gaps = (top[:, 0] - top[:, 1]).cpu().numpy()
            return BatchResult(None, batch.indices, _predict(logits, labels).cpu().numpy(), gaps)

        attack = batch.attack
        view = None if attack.on_float32 else self.view
        target = _attackable(self.model if view is None else view, attack.logit_scale)
        if self._repeats_queries(attack, images):
            target = query_cache.with_query_cache(target, attack.ball.radius)
        found = run_attack(
            *(attack.name, target, images, labels, attack.ball, logits.shape[1], attack.seed),
            is_close=None if view is None else self._is_close,
        )
        points = attack.ball.project(found, images)
        predictions = _predict(self.model(points), labels)
        broken = (predictions != labels) & attack.ball.contains(points, images)
        status = torch.full_like(labels, Status.HELD)
        if view is not None:
            # The library passes over an image that the model it attacks already gets wrong.
            passed_over = view(images).argmax(1) != labels
            claimed = (found != images).flatten(1).any(1)
            status[passed_over | claimed | self._is_close(images, labels)] = Status.DISPUTED
        status[broken] = Status.BROKEN
        rows = {int(batch.indices[row]): row for row in broken.nonzero()[:, 0].tolist()}
        examples = {i: points[rows[i]].cpu().numpy().copy() for i in pick_examples(list(rows))}
        return BatchResult(
            attack, batch.indices, predictions.cpu().numpy(), status.cpu().numpy(), examples
        )

    def _repeats_queries(self, attack: Attack, images: Tensor) -> bool:
        is_tiny = images.is_cpu and max(images.shape[2:]) <= query_cache.LARGEST_SIDE
        # Only our own models are known to be deterministic.
        is_ours = isinstance(self.model, Classifier)
        return (attack.name, attack.ball.norm) == ("square", "linf") and is_tiny and is_ours

    def _is_close(self, points: Tensor, labels: Tensor) -> Tensor:
        """Whether the float32 model's margin is small enough for the view's error to hide."""
        return margin(self.model(points), labels) <= self.view_error


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    rivals = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return logits.gather(1, labels[:, None])[:, 0] - rivals


def _predict(logits: Tensor, labels: Tensor) -> Tensor:
    """Logits with a NaN in them never count as right."""
    return torch.where(logits.isnan().any(1), (labels + 1) % logits.shape[1], logits.argmax(1))


def _attackable(model: Model, scale: float) -> Model:
    def logits(images: Tensor) -> Tensor:
        values = model(images) * scale
        if images.requires_grad and not values.requires_grad:
            # A model that cuts its graph has a gradient of zero. Square can still attack it.
            return values + 0 * images.flatten(1)[:, :1]
        return values

    return logits


def _faithful_view(model: nn.Module, sample: Tensor) -> tuple[FastView | None, float]:
    """The fast view and its largest error in a logit, if it follows the model on the sample."""

    def respond(candidate: nn.Module) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            images = sample.clone().requires_grad_()
            logits = _attackable(candidate, 1)(images)
            first, second = logits.gather(1, likeliest).T
            (gradient,) = torch.autograd.grad((first - second).sum(), images)
        return logits.detach(), gradient.flatten(1)

    with torch.no_grad():
        likeliest = model(sample).topk(2).indices
    logits, gradient = respond(model)
    try:
        view = FastView(model, sample)
        view_logits, view_gradient = respond(view)
    except (RuntimeError, TypeError):  # Some layers have no low-precision form.
        return None, 0.0
    error = (view_logits - logits).abs().max()
    aligned = F.cosine_similarity(view_gradient, gradient, eps=1e-30).mean() >= 0.9
    faithful = aligned and error <= 0.1 * logits.std(1).mean()
    return (view, error.item()) if faithful else (None, 0.0)
