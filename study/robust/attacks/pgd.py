"""Projected gradient descent, with steps of 2.5·ε/steps."""

from torch import Tensor

from study.robust.attacks import Loss, Model, TrainingAttack, input_gradient, register_attack
from study.robust.threat import Ball


@register_attack("pgd")
class Pgd(TrainingAttack):
    def perturb(
        self, model: Model, loss: Loss, images: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        points, steps = ball.project(images + start, images), self.settings.attack_steps
        for _ in range(steps):
            step = 2.5 * ball.radius / steps * ball.direction(input_gradient(model, loss, points))
            points = ball.project(points + step, images)
        return points
