"""TRADES: CE(p, y) + λ·KL(p‖q)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from study.robust.losses import Forward, RobustLoss, kl_divergence, one_pass, register_loss
from study.robust.threat import Ball
from study.robust.trh import trades_trh


@register_loss("trades")
class Trades(RobustLoss):
    def start(self, shape: tuple[int, ...], ball: Ball, generator: torch.Generator) -> Tensor:
        return 0.001 * torch.randn(shape, generator=generator, device=generator.device)

    def attack_loss(
        self, model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor
    ) -> Callable[[Tensor], Tensor]:
        with torch.no_grad():
            return partial(kl_divergence, model(images))

    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        features, logits = one_pass(forward, images, adversarial)
        weight = self.settings.trades_weight
        trh = trades_trh(features[0], logits[0], features[1], logits[1], weight, bias=self.bias)
        entropy = self.cross_entropy(logits, 0, labels, moments)
        return entropy + weight * kl_divergence(*logits), trh
