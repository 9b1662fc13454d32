"""The robust losses. Each knows its attack, its value and its TrH."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from study.robust.attacks import Model, pgd
from study.robust.threat import Ball
from study.robust.trh import cross_entropy_trh, trades_trh
from study.settings.schema import TrainSettings

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From images to the head's input and the logits."""


class RobustLoss(Protocol):
    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        """Where the attack starts, as offsets from the images."""

    def attack(
        self, view: Model, images: Tensor, labels: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        """The adversarial images."""

    def terms(
        self, forward: Forward, images: Tensor, adversarial: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss and its TrH, one value an image each."""


@dataclass(frozen=True)
class AdversarialTraining:
    settings: TrainSettings
    bias: bool

    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        return ball.uniform(shape, generator)

    def attack(
        self, view: Model, images: Tensor, labels: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        loss = partial(F.cross_entropy, target=labels, reduction="none")
        return pgd(view, loss, images, start, ball, self.settings.attack_steps)

    def terms(
        self, forward: Forward, images: Tensor, adversarial: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, logits = forward(adversarial)
        loss = F.cross_entropy(logits, labels, reduction="none")
        return loss, cross_entropy_trh(features, logits, self.bias)


@dataclass(frozen=True)
class Trades:
    settings: TrainSettings
    bias: bool

    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        return 0.001 * torch.randn(shape, generator=generator, device=generator.device)

    def attack(
        self, view: Model, images: Tensor, labels: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        with torch.no_grad():
            loss = partial(kl_divergence, view(images))
        return pgd(view, loss, images, start, ball, self.settings.attack_steps)

    def terms(
        self, forward: Forward, images: Tensor, adversarial: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        # One pass for both batches, since DistributedDataParallel expects one for each backward.
        both_features, both_logits = forward(torch.cat([images, adversarial]))
        (features, adv_features), (logits, adv_logits) = (
            both_features.chunk(2),
            both_logits.chunk(2),
        )
        weight = self.settings.trades_weight
        loss = F.cross_entropy(logits, labels, reduction="none")
        trh = trades_trh(features, logits, adv_features, adv_logits, weight, bias=self.bias)
        return loss + weight * kl_divergence(logits, adv_logits), trh


def kl_divergence(logits: Tensor, adv_logits: Tensor) -> Tensor:
    """KL(p‖q) from log-softmax, so that it stays finite when a probability underflows."""
    log_p = logits.log_softmax(-1)
    return (log_p.exp() * (log_p - adv_logits.log_softmax(-1))).sum(-1)


LOSSES: dict[str, Callable[[TrainSettings, bool], RobustLoss]] = {
    "at": AdversarialTraining,
    "trades": Trades,
}
