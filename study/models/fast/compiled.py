"""A model's passes through `torch.compile`, which fuses their small operations.

Only the passes are compiled, and the weights are inputs of the graph. So neither another
ε, σ or γ nor the next trial's model compiles anything again.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from study.models.memory import Model


def _outputs(model: Model, images: Tensor) -> Tensor:
    return model(images)


@cache
def _compiled(backend: Any) -> Callable[[Model, Tensor], Tensor]:
    return torch.compile(_outputs, backend=backend, dynamic=False)


class Compiled:
    """Only calls like the first with a gradient are compiled, so no later one can fail to."""

    def __init__(self, model: Model, backend: Any = "inductor") -> None:
        self.model, self.outputs = model, _compiled(backend)
        self.first: tuple[torch.Size, bool] | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self.model(images)
        call = images.shape, images.requires_grad
        self.first = self.first or call
        if call != self.first:
            return self.model(images)
        return self.outputs(self.model, images.contiguous())
