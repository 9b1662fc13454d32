"""How many images go through a model at once: as many as fit, and half as many after a failure."""

import gc
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from study.errors import is_out_of_memory
from study.logs import note

T = TypeVar("T")
Model = Callable[[Tensor], Tensor]

UNLIMITED = sys.maxsize
# The rest is for the backward pass's own tensors, the attack's state and fragmentation.
SHARE_FOR_ACTIVATIONS = 0.5


class BatchLimit:
    def __init__(self, purpose: str | None, rows: int | None = None) -> None:
        """With no `purpose`, halving makes no note."""
        self.purpose = purpose
        self.rows = self._at_first = rows or UNLIMITED

    def attempt(
        self, work: Callable[[int], T], count: int, free: Callable[[], bool] = lambda: False
    ) -> T:
        """Calls `work(rows)`, for `count` images, with fewer rows at once until memory suffices.

        `free` is asked first, and says whether it gave up any memory.
        """
        while True:
            rows = min(self.rows, count)
            try:
                return work(rows)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if not free():
                    if rows <= 1:
                        raise
                    self.rows = (rows + 1) // 2
                    if self.purpose:
                        note(f"Out of memory in {self.purpose}: its batches now hold {self.rows}.")
            release_memory()  # Only now, since the error's frames hold the activations.

    def reset(self) -> None:
        """What took the memory may have been another process, and may have gone."""
        self.rows = self._at_first


def release_memory() -> None:
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


@torch.enable_grad()
def bytes_per_image(model: nn.Module, sample: Tensor) -> int:
    """What the model keeps for its backward pass, its weights aside."""
    kept: dict[int, int] = {}

    def measure(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(measure, lambda tensor: tensor):
        model(sample.clone().requires_grad_())
    for weight in (*model.parameters(), *model.buffers()):
        if weight.layout == torch.strided:
            kept.pop(weight.untyped_storage().data_ptr(), None)
    return max(sum(kept.values()), sample.nbytes) // len(sample)


def images_that_fit(model: nn.Module, sample: Tensor) -> int:
    """In one pass with a gradient. A power of two, so that it seldom follows other processes."""
    each = BatchLimit(None).attempt(lambda rows: bytes_per_image(model, sample[:rows]), 2)
    count = int(SHARE_FOR_ACTIVATIONS * free_bytes(sample.device) / each)
    return 1 << max(0, count.bit_length() - 1)


def within(model: Model, rows: int) -> Model:
    """The same function, with at most `rows` images in a pass, and on a GPU in few batch sizes."""

    def one_pass(images: Tensor) -> Tensor:
        # A GPU's libraries plan, and its allocator reserves, anew for every size.
        step = max(8, 1 << max(0, len(images).bit_length() - 3))
        spare = min(-len(images) % step, rows - len(images)) if images.is_cuda else 0
        if not spare:
            return model(images)
        return model(F.pad(images, (0, 0, 0, 0, 0, 0, 0, spare)))[: len(images)]

    def passes(images: Tensor) -> Tensor:
        return one_pass(images) if len(images) <= rows else _InParts.apply(images, one_pass, rows)

    return passes


class _InParts(torch.autograd.Function):
    """Each part's activations are computed again for its gradient, and so never held together."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, model: Model, rows: int) -> Tensor:
        ctx.save_for_backward(images)
        ctx.model, ctx.rows = model, rows
        return torch.cat([model(part) for part in images.detach().split(rows)])

    @staticmethod
    @torch.enable_grad()
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        found: list[Tensor] = []
        parts = ctx.saved_tensors[0].split(ctx.rows)
        for part, weights in zip(parts, gradient.split(ctx.rows), strict=True):
            points = part.detach().requires_grad_()
            found += torch.autograd.grad(ctx.model(points), points, weights)
        return torch.cat(found), None, None
