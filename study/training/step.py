"""One training step: attack, take the objective's gradient, update."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from study.errors import InputError
from study.models.adaptation import checkpoint_activations
from study.models.classifier import Classifier
from study.models.fast.compiled import CompiledView
from study.models.fast.view import FastView
from study.models.hardware import fast_dtype, mixed_precision
from study.models.modules import trace_layers, unfuse_attention
from study.robust.attacks import Model, TrainingAttack
from study.robust.baselines import WeightAverage, perturbed, second_moments
from study.robust.losses import RobustLoss
from study.robust.objective import Prior, backpropagate
from study.robust.registry import ATTACKS, LOSSES
from study.robust.threat import Ball
from study.settings.schema import Settings
from study.training.distributed import WorkerGroup
from study.training.optimizer import new_optimizer, radius_share, update


def _strides_over_one_pixel(model: nn.Module, sample: Tensor, dtype: torch.dtype) -> bool:
    """For such a convolution, oneDNN's bfloat16 weight gradient is uninitialised memory."""
    with mixed_precision(sample.device, dtype):
        layers = trace_layers(model, sample)
    return any(
        isinstance(layer, nn.Conv2d) and max(layer.stride) > 1 and min(shape[-2:]) == 1
        for layer, shape in layers
    )


def _checked(terms: Any, images: int, loss: str) -> tuple[Tensor, Tensor]:
    """A user's loss that returned a batch's mean would be divided by the batch size twice."""
    shapes = [getattr(term, "shape", None) for term in terms] if isinstance(terms, tuple) else []
    if shapes != [(images,)] * 2:
        raise InputError(
            f"train.loss: `terms` of {loss!r} must return two tensors, the loss and its TrH, each "
            'with one value an image. Pass reduction="none", and return zeros for no TrH.'
        )
    return terms


class _TrainingPass(nn.Module):
    """A module of its own, since DistributedDataParallel watches only `forward`."""

    def __init__(self, model: Classifier, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.dtype = model, dtype

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(images.device, self.dtype):
            return self.model.features_and_logits(images)


class Updater:
    def __init__(
        self,
        model: Classifier,
        settings: Settings,
        group: WorkerGroup,
        steps: int,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.model = model.to(group.device)
        self.settings, self.group, self.steps = settings, group, steps
        train = settings.train
        self.weights: list[Tensor] = list(model.parameters())
        self.prior = Prior(self.weights, model.head, train.prior == "pretrained")
        dtype = dtype or fast_dtype(group.device)
        blank = torch.zeros(1, 3, model.image_size, model.image_size, device=group.device)
        self.view = FastView(model, blank, dtype)
        self.attacked: Model = self.view
        if train.compile and group.device.type == "cuda":
            self.attacked = CompiledView(self.view)
        if not model.lean:
            unfuse_attention(model, group.device)
            if blank.is_cpu and _strides_over_one_pixel(self.view.model, blank, self.view.dtype):
                dtype = torch.float32
        if train.checkpoint_activations:
            checkpoint_activations(model)
        self._own_forward = _TrainingPass(model, dtype)
        self.forward: Any = self._own_forward
        if group.size > 1:
            self.forward = DistributedDataParallel(self.forward, gradient_as_bucket_view=True)
        bias = model.head.bias is not None
        self.loss: RobustLoss = LOSSES[train.loss](train, bias, group.sum_on_device)
        self.training_attack: TrainingAttack = ATTACKS[train.attack](train)
        self.optimizer = new_optimizer(model, train, dtype)
        self.average = WeightAverage(model, train.swa) if train.swa else None
        self.generator = torch.Generator(group.device)

    def step(self, step: int, images: Tensor, labels: Tensor, batch_size: int) -> Tensor:
        """Train on this worker's rows of the batch. Returns their share of its loss and TrH."""
        train = self.settings.train
        self._seed(step)
        radius = self.settings.train_epsilon * radius_share(step, self.steps, train)
        adversarial = self.attack(images, labels, batch_size, radius, self.generator)
        parts = self._micro_batches(images, adversarial, labels)
        if train.awp:
            backpropagate(self._terms(parts, batch_size), self.prior, gamma=0, sigma=0)
        with perturbed(self.weights, train.awp) if train.awp else nullcontext():
            terms = self._terms(parts, batch_size)
            values = backpropagate(terms, self.prior, train.gamma, train.sigma)
        if train.clip_norm:
            nn.utils.clip_grad_norm_(self.weights, train.clip_norm, foreach=True)
        update(self.optimizer, step, self.steps, train)
        if self.average:
            self.average.update(step)
        return values / self.group.size

    def attack(
        self,
        images: Tensor,
        labels: Tensor,
        batch_size: int,
        radius: float,
        generator: torch.Generator,
    ) -> Tensor:
        """The training attack, on this worker's rows of a batch."""
        if not radius:
            return images
        attack, ball = self.training_attack, Ball(self.settings.evaluate.norm, radius)
        self.view.refresh(attack.passes)
        # Drawn for the whole batch, so that an image's start does not depend on its worker.
        starts = attack.start(self.loss, (batch_size, *images.shape[1:]), ball, generator)
        points, mine = [], starts[self.group.rows(batch_size)]
        for clean, wanted, start in self._micro_batches(images, labels, mine):
            loss = self.loss.attack_loss(self.attacked, clean, wanted)
            points.append(attack.perturb(self.attacked, loss, clean, start, ball))
        return torch.cat(points)

    def _micro_batches(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        size = self.settings.train.micro_batch or len(tensors[0])
        return list(zip(*(tensor.split(size) for tensor in tensors), strict=True))

    def _terms(self, parts: list[tuple[Tensor, ...]], batch_size: int) -> Iterator[Tensor]:
        """Each micro-batch's share of the loss and TrH, computed only when it is asked for."""
        train = self.settings.train
        moments = self._batch_moments(parts) if train.s2o and train.micro_batch else None
        for number, (images, adversarial, labels) in enumerate(parts, 1):
            more_to_come = self.group.size > 1 and number < len(parts)
            with self.forward.no_sync() if more_to_come else nullcontext():
                terms = self.loss.terms(self.forward, images, adversarial, labels, moments)
            losses, traces = _checked(terms, len(images), train.loss)
            # DistributedDataParallel averages the workers' gradients, where they should add up.
            yield torch.stack([losses.sum(), traces.sum()]) * (self.group.size / batch_size)

    @torch.no_grad()
    def _batch_moments(self, parts: list[tuple[Tensor, ...]]) -> Tensor:
        """S2O's targets depend on the whole batch, so its logits take a pass of their own."""
        logits = [torch.cat([self._own_forward(part[i])[1] for part in parts]) for i in (0, 1)]
        return self.group.sum_on_device(second_moments(torch.stack(logits)))

    def _seed(self, step: int) -> None:
        """Randomness follows from the step alone, so a checkpoint needs no generator's state."""
        sequence = np.random.SeedSequence([self.settings.seed, 2, step])
        attack, *dropout = sequence.generate_state(1 + self.group.size).tolist()
        self.generator.manual_seed(attack)
        torch.default_generator.manual_seed(dropout[self.group.rank])
        if self.group.device.type == "cuda":
            torch.cuda.manual_seed(dropout[self.group.rank])
