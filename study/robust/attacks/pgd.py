"""Projected gradient descent, with steps of 2.5·ε/steps."""

from torch import Tensor

from study.robust.attacks import Loss, Model, TrainingAttack, input_gradient, register_attack
from study.robust.threat import Ball


@register_attack("pgd")
class Pgd(TrainingAttack):
    def step_size(self, step: int, radius: float) -> float:
        return 2.5 * radius / self.settings.attack_steps

    def perturb(
        self, model: Model, loss: Loss, images: Tensor, start: Tensor, ball: Ball
    ) -> Tensor:
        points = ball.project(images + start, images)
        for step in range(self.settings.attack_steps):
            direction = ball.direction(input_gradient(model, loss, points))
            points = ball.project(points + self.step_size(step, ball.radius) * direction, images)
        return points
