"""N-FGSM: one full step from noise in the ball of 2ε, with no projection."""

import torch
from torch import Tensor

from study.robust.attacks import Loss, Model, TrainingAttack, input_gradient, register_attack
from study.robust.losses import RobustLoss
from study.robust.threat import Ball


@register_attack("n_fgsm")
class NFgsm(TrainingAttack):
    passes = 1

    def start(
        self, loss: RobustLoss, shape: tuple[int, ...], ball: Ball, generator: torch.Generator
    ) -> Tensor:
        return 2 * ball.uniform(shape, generator)

    def perturb(
        self, model: Model, loss: Loss, images: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        points = (images + start).clamp_(0, 1)
        step = ball.radius * ball.direction(input_gradient(model, loss, points))
        return (points + step).clamp_(0, 1)
