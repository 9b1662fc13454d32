"""The fast view as CUDA graphs, since a small ViT on a GPU mostly waits for kernel launches.

Only the model's passes are compiled, and its weights are inputs of the graph. So neither another
ε, σ or γ nor the next trial's model compiles anything again.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from study.models.fast.view import FastView


def _logits(view: FastView, images: Tensor) -> Tensor:
    return view(images)


@cache
def _compiled(backend: Any) -> Callable[[FastView, Tensor], Tensor]:
    mode = "reduce-overhead" if backend == "inductor" else None
    return torch.compile(_logits, backend=backend, mode=mode, dynamic=False)


class CompiledView:
    def __init__(self, view: FastView, backend: Any = "inductor") -> None:
        self.view, self.logits, self.rows = view, _compiled(backend), 0

    def __call__(self, images: Tensor) -> Tensor:
        """A smaller batch is padded to the largest so far, which keeps the graph's one shape."""
        self.rows = max(self.rows, len(images))
        padded = F.pad(images, (0, 0, 0, 0, 0, 0, 0, self.rows - len(images)))
        torch.compiler.cudagraph_mark_step_begin()
        # A copy, since the graph's next run overwrites its output.
        return self.logits(self.view, padded)[: len(images)].clone()
