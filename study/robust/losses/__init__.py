"""The robust losses, a module each. A loss knows its attack, its value and its TrH.

Labels are class numbers, or after Mixup and CutMix a row of shares for each image.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from study.robust.baselines import second_moments, second_order_loss
from study.robust.registry import LOSSES
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From images to the head's input and the logits."""

register_loss = LOSSES.register


@dataclass(frozen=True)
class RobustLoss(ABC):
    settings: TrainSettings
    bias: bool
    """Whether the head has one."""
    sum_over_workers: Callable[[Tensor], Tensor] = torch.clone

    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        """Where the attack starts, as offsets from the images."""
        return ball.uniform(shape, generator)

    def attack_loss(
        self, model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """What the attack maximises, as a function of the adversarial logits."""
        return partial(F.cross_entropy, target=labels, reduction="none")

    @abstractmethod
    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The loss and its TrH, one value an image each, from one call of `forward`.

        `moments` are S2O's, of the whole batch, for when these images are only a part of it.
        """

    def cross_entropy(
        self, logits: tuple[Tensor, ...], scored: int, labels: Tensor, moments: Tensor | None
    ) -> Tensor:
        """Of `logits[scored]`, the clean or the adversarial ones, blended with S2O's loss."""
        smoothing, alpha = self.settings.label_smoothing, self.settings.s2o
        entropy = F.cross_entropy(
            logits[scored], labels, reduction="none", label_smoothing=smoothing
        )
        if not alpha:
            return entropy
        if moments is None:
            moments = self.sum_over_workers(second_moments(torch.stack(logits)))
        clean, attacked = map(second_order_loss, logits, (labels, labels), moments)
        return (1 - alpha) * entropy + alpha * (clean + attacked) / 2


def one_pass(forward: Forward, *batches: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """DistributedDataParallel expects one forward pass for each backward pass."""
    features, logits = forward(torch.cat(batches))
    return features.chunk(len(batches)), logits.chunk(len(batches))


def kl_divergence(logits: Tensor, adv_logits: Tensor) -> Tensor:
    """KL(p‖q) from log-softmax, so that it stays finite when a probability underflows."""
    log_p = logits.log_softmax(-1)
    return (log_p.exp() * (log_p - adv_logits.log_softmax(-1))).sum(-1)
