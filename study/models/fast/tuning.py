"""Tries the quicker ways to run a model, and keeps those that agree with it and are faster."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from study.errors import cause, is_out_of_memory
from study.logs import note
from study.models.fast.agreement import ROUNDING_ERROR, compare
from study.models.fast.compiled import Compiled
from study.models.fast.graphed import Graphed
from study.models.hardware import synchronize
from study.models.memory import Model, release_memory

T = TypeVar("T")

# Trying graphs costs about 30 passes, and compiling a minute or more.
PASSES_THAT_REPAY_GRAPHS, SECONDS_THAT_REPAY_COMPILING = 100, 600
# A smaller gain may be the timer's noise, and is not worth the memory.
LEAST_SPEEDUP = 1.05


@dataclass(frozen=True)
class Proof:
    model: Model | None
    """None if it failed, or does not agree."""
    finding: str
    speedup: float = 0.0


class FastPath:
    """`model` is the quickest way to the gradient for `weights`, or with none for the images."""

    def __init__(
        self, purpose: str, plain: Model, wanted: bool | None, weights: Sequence[Tensor] = ()
    ) -> None:
        """`wanted` tries every way or none, however long the run."""
        self.purpose, self.plain, self.wanted, self.weights = purpose, plain, wanted, weights
        self.model, self.is_chosen = plain, False

    def choose(self, sample: Tensor, passes: float, dtype: torch.dtype) -> None:
        """Once, for about so many passes over batches like the sample."""
        if self.wanted is not None:
            passes = math.inf if self.wanted else 0
        if not self.is_chosen and sample.is_cuda and passes >= PASSES_THAT_REPAY_GRAPHS:
            seconds = passes * seconds_per_pass(self.plain, sample, self.weights)
            # Scaling float16's gradients takes hooks, which break the compiled graph.
            if seconds >= SECONDS_THAT_REPAY_COMPILING and dtype != torch.float16:
                self._try("torch.compile", lambda: Compiled(self.model), sample)
            self._try("CUDA graphs", lambda: Graphed(self.model, sample, self.weights), sample)
        self.is_chosen = True

    def attempt(self, work: Callable[[], T]) -> T:
        """If `work` fails on a fast path, it is done again without."""
        try:
            return work()
        except RuntimeError as error:
            if is_out_of_memory(error) or not self.drop(cause(error)):
                raise
        return work()

    def drop(self, why: str = "its memory is needed") -> bool:
        """Whether there was a fast path."""
        had_one, self.model = self.model is not self.plain, self.plain
        if had_one:
            note(f"{self.purpose} gives up its fast path: {why}.")
        return had_one

    def _try(self, name: str, build: Callable[[], Model], sample: Tensor) -> None:
        proof = prove(build, self.model, sample, self.weights)
        if proof.model and proof.speedup >= LEAST_SPEEDUP:
            note(f"{self.purpose} uses {name}.")
            self.model = proof.model
            return
        why = "it is no faster" if proof.model else proof.finding
        note(f"{self.purpose} does without {name}: {why}.")
        del proof
        release_memory()


def prove(
    build: Callable[[], Model], plain: Model, sample: Tensor, weights: Sequence[Tensor] = ()
) -> Proof:
    try:
        quick = build()
        # On other images than it was built with, which a graph might only repeat.
        agreement = compare(quick, plain, 1 - sample, weights)
        if not agreement.within(ROUNDING_ERROR):
            return Proof(None, str(agreement))
        before, after = (seconds_per_pass(each, sample, weights) for each in (plain, quick))
        return Proof(quick, str(agreement), before / after)
    except Exception as error:  # A compiler or a driver may raise anything.
        return Proof(None, cause(error))


@torch.enable_grad()
def seconds_per_pass(model: Model, sample: Tensor, weights: Sequence[Tensor] = ()) -> float:
    """The better of two rounds, since the first may include work that is done once."""
    images, rounds = sample.clone().requires_grad_(not weights), []
    for _ in range(2):
        synchronize(sample.device)
        started = time.perf_counter()
        for _ in range(3):
            torch.autograd.grad(model(images).sum(), weights or images, allow_unused=True)
        synchronize(sample.device)
        rounds.append((time.perf_counter() - started) / 3)
    return min(rounds)
