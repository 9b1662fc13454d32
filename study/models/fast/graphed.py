"""A model's two passes as CUDA graphs, since a small model on a GPU mostly waits for launches.

Capturing needs no compiler. A graph reads the weights where they lie, so it follows their updates.
"""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from study.models.memory import Model


class Graphed:
    """Its gradient is for `weights`, or with none for the images. Other calls go to the model."""

    def __init__(self, model: Model, sample: Tensor, weights: Sequence[Tensor] = ()) -> None:
        self.model, self.weights = model, weights
        self.images = sample.detach().clone().requires_grad_(not weights)
        self.taped: object = None
        """The call whose activations the graphs hold."""
        # Autograd ties a weight to the stream of its first use, so the graphs get aliases.
        aliases: dict[int, Any] = {id(weight): nn.Parameter(weight.detach()) for weight in weights}
        leaves = list(aliases.values()) or [self.images]
        self._captured = copy.deepcopy(model, aliases) if weights else model

        def run_plainly() -> None:
            torch.autograd.grad(self._captured(self.images).sum(), leaves)

        with _side_stream(sample.device) as stream, torch.enable_grad():
            for _ in range(2):  # Libraries choose their kernels and workspaces on first use.
                run_plainly()
            # A pass that waits for the GPU is refused here, since it would spoil the capture.
            with refusing_to_wait():
                run_plainly()
            with _capturing(stream) as self.forward_graph:
                outputs = self._captured(self.images)
            self.upstream = torch.zeros_like(outputs)
            with _capturing(stream, self.forward_graph.pool()) as self.backward_graph:
                found = torch.autograd.grad(outputs, leaves, self.upstream)
                self.gradients = [gradient.contiguous() for gradient in found]
        self.outputs = outputs.detach()

    def __call__(self, images: Tensor) -> Tensor:
        if images.shape != self.images.shape or (self.weights and images.requires_grad):
            return self.model(images)
        return _Replayed.apply(self, images, *self.weights)

    def replay_forward(self, images: Tensor) -> None:
        self.images.detach().copy_(images)
        self.forward_graph.replay()


class _Replayed(torch.autograd.Function):
    """Its results are copies, since the next replay overwrites the graphs' own."""

    @staticmethod
    def forward(ctx: Any, graphed: Graphed, images: Tensor, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(images)
        ctx.graphed = graphed
        ctx.call = graphed.taped = object()
        graphed.replay_forward(images)
        return graphed.outputs.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        graphed = ctx.graphed
        if graphed.taped is not ctx.call:  # An attack may run the model again before it asks.
            graphed.replay_forward(*ctx.saved_tensors)
        graphed.taped = None  # The backward graph reuses the activations' memory.
        graphed.upstream.copy_(upstream)
        graphed.backward_graph.replay()
        copies = torch._foreach_mul(graphed.gradients, 1)  # In one kernel.
        return (None, None, *copies) if graphed.weights else (None, *copies)


@contextmanager
def refusing_to_wait() -> Iterator[None]:
    """An operation that makes the CPU wait for the GPU raises a RuntimeError."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls the mode a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _side_stream(device: torch.device) -> Iterator[Any]:
    """It also puts the usual stream back, which `torch.cuda.graph` does not after a failure."""
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(stream := _stream_of(device)):
        yield stream
    torch.cuda.synchronize(device)


@cache
def _stream_of(device: torch.device) -> Any:
    """One for all trials, since cuBLAS keeps a workspace for every stream that it has met."""
    return torch.cuda.Stream(device)


@contextmanager
def _capturing(stream: Any, pool: Any = None) -> Iterator[Any]:
    graph = torch.cuda.CUDAGraph()
    try:
        # Thread-local, since the loader's and NCCL's threads go on using CUDA meanwhile.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            yield graph
    except Exception:
        graph.reset()  # Frees the allocator and the random generator from the broken capture.
        raise
