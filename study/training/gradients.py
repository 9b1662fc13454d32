"""The objective's gradient on a batch, in micro-batches that fit and a precision that holds."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from study.errors import InputError
from study.logs import note
from study.models.classifier import Classifier
from study.models.memory import UNLIMITED, BatchLimit
from study.robust.baselines import perturbed, second_moments
from study.robust.losses import RobustLoss
from study.robust.objective import Prior, backpropagate
from study.robust.registry import LOSSES
from study.settings.sections.train import TrainSettings
from study.training.attacking import micro_batches
from study.training.distributed import WorkerGroup
from study.training.training_pass import TrainingPass

Parts = list[tuple[Tensor, ...]]
"""Each micro-batch's images, adversarial images and labels."""

# Small gradients vanish in float16 unless the loss is multiplied first. Powers of two are exact.
LARGEST_SCALE, PASSES_BEFORE_DOUBLING = 2.0**15, 200


class Gradients:
    def __init__(
        self,
        model: Classifier,
        train: TrainSettings,
        group: WorkerGroup,
        dtype: torch.dtype,
        steps: int,
    ) -> None:
        self.model, self.train, self.group = model, train, group
        self.weights: list[Tensor] = list(model.parameters())
        self.prior = Prior(self.weights, model.head, train.prior == "pretrained")
        self.own_pass = TrainingPass(model, dtype, steps, train.compile)
        self.forward: Any = self.own_pass
        if group.size > 1:
            self.forward = DistributedDataParallel(self.forward, gradient_as_bucket_view=True)
        bias = model.head.bias is not None
        self.loss: RobustLoss = LOSSES[train.loss](train, bias, group.sum_on_device)
        self.limit = BatchLimit("training", train.micro_batch)
        # BatchNorm would take its statistics from each micro-batch, which is another training.
        self.may_split = not self.own_pass.has_batch_norm
        self.scale, self._finite_passes = LARGEST_SCALE, 0

    def __call__(
        self, batch: tuple[Tensor, ...], batch_size: int, free: Callable[[], bool]
    ) -> Tensor:
        """Leave the gradient on the weights, and return this worker's share of the loss and TrH."""

        def compute(rows: int) -> Tensor:
            train, parts = self.train, micro_batches(rows, *batch)
            if train.awp:
                self._backpropagate(parts, batch_size, gamma=0, sigma=0)
            with perturbed(self.weights, train.awp) if train.awp else nullcontext():
                return self._backpropagate(parts, batch_size, train.gamma, train.sigma)

        if self.group.size > 1:  # Its peers cannot wait for one worker to try again.
            return compute(self.limit.rows) / self.group.size
        if self.may_split:
            path = self.own_pass.path
            return path.attempt(lambda: self.limit.attempt(compute, len(batch[0]), free))
        return self.limit.attempt(lambda _: compute(self.limit.rows), 1, free)

    def rehearse(self, batch: tuple[Tensor, ...], free: Callable[[], bool]) -> None:
        """Each worker finds, with no collective, a micro-batch that fits. All take the smallest."""
        loss = LOSSES[self.train.loss](self.train, self.loss.bias)

        def try_one(rows: int) -> None:
            terms = loss.terms(self.own_pass, *micro_batches(rows, *batch)[0], None)
            losses, _ = _checked(terms, rows, self.train.loss)
            torch.autograd.grad(losses.sum(), self.weights, allow_unused=True)

        if self.may_split:
            with torch.random.fork_rng([batch[0].device] if batch[0].is_cuda else []):
                self.limit.attempt(try_one, len(batch[0]), free)
            self.limit.rows = min(self.group.gather(self.limit.rows))

    def _backpropagate(self, parts: Parts, batch_size: int, gamma: float, sigma: float) -> Tensor:
        """An overflow of float16 repeats the pass with a lower scale, so no step is skipped."""
        while self.own_pass.dtype == torch.float16:
            self.model.zero_grad()
            scaled = (self.scale * part for part in self._terms(parts, batch_size))
            values = backpropagate(scaled, self.prior, self.scale * gamma, sigma) / self.scale
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            torch._foreach_mul_(gradients, 1 / self.scale)
            # The workers' gradients have been averaged, so they all decide alike.
            if nn.utils.get_total_norm(gradients).isfinite():
                self._finite_passes += 1
                if not self._finite_passes % PASSES_BEFORE_DOUBLING:
                    self.scale = min(LARGEST_SCALE, 2 * self.scale)
                return values
            self.scale /= 4
            if self.scale < 1:
                note("Training goes on in float32, since float16 overflows.")
                self.own_pass.leave_float16()
        self.model.zero_grad()
        return backpropagate(self._terms(parts, batch_size), self.prior, gamma, sigma)

    def _terms(self, parts: Parts, batch_size: int) -> Iterator[Tensor]:
        """Each micro-batch's share of the loss and TrH, computed only when it is asked for."""
        is_split = self.limit.rows < UNLIMITED
        moments = self._batch_moments(parts) if self.train.s2o and is_split else None
        for number, (images, adversarial, labels) in enumerate(parts, 1):
            more_to_come = self.group.size > 1 and number < len(parts)
            with self.forward.no_sync() if more_to_come else nullcontext():
                terms = self.loss.terms(self.forward, images, adversarial, labels, moments)
            losses, traces = _checked(terms, len(images), self.train.loss)
            # DistributedDataParallel averages the workers' gradients, where they should add up.
            yield torch.stack([losses.sum(), traces.sum()]) * (self.group.size / batch_size)

    @torch.no_grad()
    def _batch_moments(self, parts: Parts) -> Tensor:
        """S2O's targets depend on the whole batch, so its logits take a pass of their own."""
        logits = [torch.cat([self.own_pass(part[i])[1] for part in parts]) for i in (0, 1)]
        return self.group.sum_on_device(second_moments(torch.stack(logits)))


def _checked(terms: Any, images: int, loss: str) -> tuple[Tensor, Tensor]:
    """A user's loss that returned a batch's mean would be divided by the batch size twice."""
    shapes = [getattr(term, "shape", None) for term in terms] if isinstance(terms, tuple) else []
    if shapes != [(images,)] * 2:
        raise InputError(
            f"train.loss: `terms` of {loss!r} must return two tensors, the loss and its TrH, each "
            'with one value an image. Pass reduction="none", and return zeros for no TrH.'
        )
    return terms
