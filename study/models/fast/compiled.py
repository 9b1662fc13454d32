"""The fast view through `torch.compile`, which fuses its small operations.

Only the model's passes are compiled, and its weights are inputs of the graph. So neither another
ε, σ or γ nor the next trial's model compiles anything again.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from study.models.fast.view import FastView


def _logits(view: FastView, images: Tensor) -> Tensor:
    return view(images)


@cache
def _compiled(backend: Any) -> Callable[[FastView, Tensor], Tensor]:
    return torch.compile(_logits, backend=backend, dynamic=False)


class CompiledView:
    """Only calls like the first, with a gradient, are compiled, so no later one can fail to."""

    def __init__(self, view: FastView, backend: Any = "inductor") -> None:
        self.view, self.logits = view, _compiled(backend)
        self.shape: torch.Size | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if not (images.requires_grad and torch.is_grad_enabled()):
            return self.view(images)
        self.shape = self.shape or images.shape
        if images.shape != self.shape:
            return self.view(images)
        return self.logits(self.view, images.contiguous())
