"""The training attacks, a module each. `model` is a frozen view, so weights get no gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from study.robust.losses import RobustLoss
from study.robust.registry import ATTACKS
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings

Model = Callable[[Tensor], Tensor]
Loss = Callable[[Tensor], Tensor]
"""From logits to one value an image."""

register_attack = ATTACKS.register


@dataclass(frozen=True)
class TrainingAttack(ABC):
    settings: TrainSettings

    @property
    def passes(self) -> int:
        """About how often it runs the model."""
        return self.settings.attack_steps

    def start(
        self, loss: RobustLoss, shape: tuple[int, ...], ball: Ball, generator: torch.Generator
    ) -> Tensor:
        """Offsets from the images."""
        return loss.start(shape, ball, generator)

    @abstractmethod
    def perturb(
        self, model: Model, loss: Loss, images: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        """Adversarial images that raise `loss`, found from `images + start`."""


@torch.enable_grad()
def input_gradient(model: Model, loss: Loss, points: Tensor) -> Tensor:
    points = points.detach().requires_grad_()
    return torch.autograd.grad(loss(model(points)).sum(), points)[0]
