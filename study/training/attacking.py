"""Runs the training attack on a fast view: by the quickest way that holds, in batches that fit."""

import torch
from torch import Tensor

from study.models.fast.tuning import FastPath
from study.models.fast.view import FastView
from study.models.memory import BatchLimit
from study.robust.attacks import TrainingAttack
from study.robust.losses import RobustLoss
from study.robust.registry import ATTACKS
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings


class TrainingAttacker:
    def __init__(self, view: FastView, loss: RobustLoss, train: TrainSettings, steps: int) -> None:
        self.view, self.loss, self.steps = view, loss, steps
        self.attack: TrainingAttack = ATTACKS[train.attack](train)
        self.limit = BatchLimit("the training attack", train.micro_batch)
        self.path = FastPath("The training attack", view, train.compile)

    def __call__(self, images: Tensor, labels: Tensor, starts: Tensor, ball: Ball) -> Tensor:
        def attack(rows: int) -> Tensor:
            passes = self.steps * self.attack.passes * len(images) / rows
            self.path.choose(images[:rows], passes, self.view.dtype)
            points = []
            for clean, wanted, start in micro_batches(rows, images, labels, starts):
                loss = self.loss.attack_loss(self.path.model, clean, wanted)
                points.append(self.attack.perturb(self.path.model, loss, clean, start, ball))
            return torch.cat(points)

        self.view.refresh(self.attack.passes)
        return self.path.attempt(lambda: self.limit.attempt(attack, len(images), self.path.drop))


def micro_batches(rows: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split(rows) for tensor in tensors), strict=True))
