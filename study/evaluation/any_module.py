"""Makes a user's module behave as the attacks expect, without changing its answers."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from study.errors import InputError

_INSIDE = 1e-6


class AnyModule(nn.Module):
    """Takes the logits out of a tuple, a dict or an object, and never changes the images."""

    def __init__(self, model: nn.Module, classes: int) -> None:
        """`classes` is how many the labels suggest."""
        super().__init__()
        self.model, self.classes = model, classes

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad:
            # A model that clamps its input has no gradient for a pixel of exactly 0 or 1.
            images = images + (images.clamp(_INSIDE, 1 - _INSIDE) - images).detach()
        else:
            images = images.clone()  # It may normalise in place.
        logits = self._logits_in(self.model(images))
        return logits[None] if logits.ndim == len(images) == 1 else logits  # After `squeeze()`.

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """Under the model's own names, so that the weights' hash is the model's."""
        return self.model.state_dict(*arguments, **options)

    def _logits_in(self, output: Any) -> Tensor:
        if isinstance(output, Tensor):
            return output
        fields = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
        if isinstance(named := getattr(output, "logits", fields.get("logits")), Tensor):
            return named
        is_sequence = isinstance(output, tuple | list)
        parts = output if is_sequence else fields.values()
        matrices = [part for part in parts if isinstance(part, Tensor) and part.ndim == 2]
        fitting = [matrix for matrix in matrices if matrix.shape[1] == self.classes] or matrices
        if len(fitting) == 1 or (fitting and is_sequence):
            return fitting[0]
        raise InputError(
            f"Cannot tell which part of the model's {type(output).__name__} is its logits. Return "
            "them alone, first in a tuple, or under the name `logits`."
        )
