"""The robust losses. Each knows its attack, its value and its TrH.

Labels are class numbers, or after Mixup and CutMix a row of shares for each image.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from study.robust.attacks import Model
from study.robust.baselines import second_moments, second_order_loss
from study.robust.threat import Ball
from study.robust.trh import cross_entropy_trh, trades_trh
from study.settings.sections.train import TrainSettings
from study.training.distributed import WorkerGroup

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From images to the head's input and the logits."""


@dataclass(frozen=True)
class RobustLoss(ABC):
    settings: TrainSettings
    bias: bool
    group: WorkerGroup

    @abstractmethod
    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        """Where the attack starts, as offsets from the images."""

    @abstractmethod
    def attack_loss(
        self, view: Model, images: Tensor, labels: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """What the attack maximises, as a function of the adversarial logits."""

    @abstractmethod
    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The loss and its TrH, one value an image each.

        `moments` are S2O's, of the whole batch, for when these images are only a part of it.
        """

    def _entropy(
        self, logits: tuple[Tensor, ...], scored: int, labels: Tensor, moments: Tensor | None
    ) -> Tensor:
        """Cross-entropy of the clean or the adversarial logits, blended with S2O's loss."""
        smoothing, alpha = self.settings.label_smoothing, self.settings.s2o
        entropy = F.cross_entropy(
            logits[scored], labels, reduction="none", label_smoothing=smoothing
        )
        if not alpha:
            return entropy
        if moments is None:
            moments = self.group.sum_on_device(second_moments(torch.stack(logits)))
        clean, attacked = map(second_order_loss, logits, (labels, labels), moments)
        return (1 - alpha) * entropy + alpha * (clean + attacked) / 2


class AdversarialTraining(RobustLoss):
    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        return ball.uniform(shape, generator)

    def attack_loss(
        self, view: Model, images: Tensor, labels: Tensor
    ) -> Callable[[Tensor], Tensor]:
        return partial(F.cross_entropy, target=labels, reduction="none")

    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        batches = (images, adversarial) if self.settings.s2o else (adversarial,)
        features, logits = _one_pass(forward, *batches)
        trh = cross_entropy_trh(features[-1], logits[-1], self.bias)
        return self._entropy(logits, -1, labels, moments), trh


class Trades(RobustLoss):
    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        return 0.001 * torch.randn(shape, generator=generator, device=generator.device)

    def attack_loss(
        self, view: Model, images: Tensor, labels: Tensor
    ) -> Callable[[Tensor], Tensor]:
        with torch.no_grad():
            return partial(kl_divergence, view(images))

    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        features, logits = _one_pass(forward, images, adversarial)
        weight = self.settings.trades_weight
        trh = trades_trh(features[0], logits[0], features[1], logits[1], weight, bias=self.bias)
        return self._entropy(logits, 0, labels, moments) + weight * kl_divergence(*logits), trh


def _one_pass(forward: Forward, *batches: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """DistributedDataParallel expects one forward pass for each backward pass."""
    features, logits = forward(torch.cat(batches))
    return features.chunk(len(batches)), logits.chunk(len(batches))


def kl_divergence(logits: Tensor, adv_logits: Tensor) -> Tensor:
    """KL(p‖q) from log-softmax, so that it stays finite when a probability underflows."""
    log_p = logits.log_softmax(-1)
    return (log_p.exp() * (log_p - adv_logits.log_softmax(-1))).sum(-1)


LOSSES: dict[str, type[RobustLoss]] = {
    "at": AdversarialTraining,
    "trades": Trades,
}
