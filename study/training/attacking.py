"""Runs the training attack on a fast view: by the quickest way that holds, in batches that fit."""

import math

import torch
from torch import Tensor

from study.errors import cause, is_out_of_memory
from study.logs import note
from study.models.fast.tuning import quickest
from study.models.fast.view import FastView
from study.models.memory import BatchLimit
from study.robust.attacks import Model, TrainingAttack
from study.robust.losses import RobustLoss
from study.robust.registry import ATTACKS
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings


class TrainingAttacker:
    def __init__(self, view: FastView, loss: RobustLoss, train: TrainSettings, steps: int) -> None:
        self.view, self.loss, self.train, self.steps = view, loss, train, steps
        self.attack: TrainingAttack = ATTACKS[train.attack](train)
        self.limit = BatchLimit("the training attack", train.micro_batch)
        self.model: Model = view
        """The view, or a quicker way to run it."""
        self.has_run = False

    def __call__(self, images: Tensor, labels: Tensor, starts: Tensor, ball: Ball) -> Tensor:
        def attack(rows: int) -> Tensor:
            if not self.has_run and images.is_cuda:
                self.model = quickest(self.view, images[:rows], self._passes(len(images) / rows))
            self.has_run = True
            points = []
            for clean, wanted, start in micro_batches(rows, images, labels, starts):
                loss = self.loss.attack_loss(self.model, clean, wanted)
                points.append(self.attack.perturb(self.model, loss, clean, start, ball))
            return torch.cat(points)

        self.view.refresh(self.attack.passes)
        try:
            return self.limit.attempt(attack, len(images), self.drop_fast_path)
        except RuntimeError as error:
            if is_out_of_memory(error) or not self.drop_fast_path(cause(error)):
                raise
        return self.limit.attempt(attack, len(images))

    def drop_fast_path(self, why: str = "its memory is needed") -> bool:
        """Whether there was one."""
        had_one, self.model = self.model is not self.view, self.view
        if had_one:
            note(f"The training attack gives up its fast path: {why}.")
        return had_one

    def _passes(self, parts: float) -> float:
        """How many a fast path would serve. `train.compile` can decide instead."""
        if self.train.compile is None:
            return self.steps * self.attack.passes * parts
        return math.inf if self.train.compile else 0


def micro_batches(rows: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split(rows) for tensor in tensors), strict=True))
