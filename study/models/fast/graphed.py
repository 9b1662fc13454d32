"""A view's two passes as CUDA graphs, since a small model on a GPU mostly waits for launches.

Capturing needs no compiler. A graph reads the weights where they lie, so it follows `refresh`.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor


class GraphedView:
    """Batches of another shape than the sample's go through the view itself."""

    def __init__(self, view: Callable[[Tensor], Tensor], sample: Tensor) -> None:
        self.view, self.images = view, sample.detach().clone().requires_grad_()
        self.taped: object = None
        """The call whose activations the graphs hold."""
        with _side_stream(sample.device) as stream, torch.enable_grad():
            for _ in range(2):  # Libraries choose their kernels and workspaces on first use.
                self._run_plainly()
            # A pass that waits for the GPU is refused here, since it would spoil the capture.
            with refusing_to_wait():
                self._run_plainly()
            with _capturing(stream) as self.forward_graph:
                logits = view(self.images)
            self.weights = torch.zeros_like(logits)
            with _capturing(stream, self.forward_graph.pool()) as self.backward_graph:
                (self.gradient,) = torch.autograd.grad(logits, self.images, self.weights)
        self.logits = logits.detach()

    def _run_plainly(self) -> None:
        torch.autograd.grad(self.view(self.images).sum(), self.images)

    def __call__(self, images: Tensor) -> Tensor:
        if images.shape != self.images.shape:
            return self.view(images)
        return _Replayed.apply(images, self)

    def replay_forward(self, images: Tensor) -> None:
        self.images.detach().copy_(images)
        self.forward_graph.replay()


class _Replayed(torch.autograd.Function):
    """Its results are copies, since the next replay overwrites the graphs' own."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, graphed: GraphedView) -> Tensor:
        ctx.save_for_backward(images)
        ctx.graphed = graphed
        ctx.call = graphed.taped = object()
        graphed.replay_forward(images)
        return graphed.logits.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        graphed = ctx.graphed
        if graphed.taped is not ctx.call:  # An attack may run the model again before it asks.
            graphed.replay_forward(*ctx.saved_tensors)
        graphed.taped = None  # The backward graph reuses the activations' memory.
        graphed.weights.copy_(weights)
        graphed.backward_graph.replay()
        return graphed.gradient.clone(), None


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
