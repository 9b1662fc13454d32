"""Tries the quicker ways to run a view, and keeps those that agree with it and are faster."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from study.errors import cause
from study.logs import note
from study.models.fast.agreement import ROUNDING_ERROR, compare
from study.models.fast.compiled import CompiledView
from study.models.fast.graphed import GraphedView
from study.models.fast.view import FastView
from study.models.hardware import synchronize
from study.models.memory import Model, release_memory

# Trying graphs costs about 30 passes, and compiling a minute or more.
PASSES_THAT_REPAY_GRAPHS, SECONDS_THAT_REPAY_COMPILING = 500, 1200
# A smaller gain may be the timer's noise, and is not worth the memory.
LEAST_SPEEDUP = 1.05


@dataclass(frozen=True)
class Proof:
    model: Model | None
    """None if it failed, or does not agree."""
    finding: str
    speedup: float = 0.0


def quickest(view: FastView, sample: Tensor, passes: float) -> Model:
    """For about so many passes, with a gradient, over batches like the sample."""
    best: Model = view
    if passes < PASSES_THAT_REPAY_GRAPHS:
        return best
    is_long = passes * seconds_per_pass(view, sample) >= SECONDS_THAT_REPAY_COMPILING
    # Scaling float16's gradients takes hooks, which break the compiled graph.
    if is_long and view.dtype != torch.float16:
        best = _better("torch.compile", lambda: CompiledView(view), best, sample)
    return _better("CUDA graphs", lambda: GraphedView(best, sample), best, sample)


def _better(name: str, build: Callable[[], Model], plain: Model, sample: Tensor) -> Model:
    proof = prove(build, plain, sample)
    if proof.model and proof.speedup >= LEAST_SPEEDUP:
        note(f"The training attack uses {name}.")
        return proof.model
    why = "it is no faster" if proof.model else proof.finding
    note(f"The training attack does without {name}: {why}.")
    del proof
    release_memory()
    return plain


def prove(build: Callable[[], Model], plain: Model, sample: Tensor) -> Proof:
    try:
        quick = build()
        # On other images than it was built with, which a graph might only repeat.
        agreement = compare(quick, plain, 1 - sample)
        if not agreement.within(ROUNDING_ERROR):
            return Proof(None, str(agreement))
        speedup = seconds_per_pass(plain, sample) / seconds_per_pass(quick, sample)
        return Proof(quick, str(agreement), speedup)
    except Exception as error:  # A compiler or a driver may raise anything.
        return Proof(None, cause(error))


@torch.enable_grad()
def seconds_per_pass(model: Model, sample: Tensor) -> float:
    """The better of two rounds, since the first may include work that is done once."""
    images, rounds = sample.clone().requires_grad_(), []
    for _ in range(2):
        synchronize(sample.device)
        started = time.perf_counter()
        for _ in range(3):
            torch.autograd.grad(model(images).sum(), images)
        synchronize(sample.device)
        rounds.append((time.perf_counter() - started) / 3)
    return min(rounds)
