"""A copy of a trainer's state in RAM, which can be written while training goes on."""

from typing import Any

import torch
from torch import Tensor

from study.training.checkpoint import State


class Snapshots:
    """Each overwrites the last, since fresh memory takes several times as long to fill."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[object, ...], Tensor] = {}

    def take(self, state: State) -> State:
        # The best epoch's weights are in RAM already, and are replaced rather than changed.
        return {k: v if k == "best_weights" else self._copy(v, k) for k, v in state.items()}

    def _copy(self, value: Any, *place: object) -> Any:
        if isinstance(value, Tensor):
            if place not in self._buffers:
                self._buffers[place] = torch.empty_like(value, device="cpu")
            return self._buffers[place].copy_(value.detach())
        if isinstance(value, dict):
            copied = type(value)((k, self._copy(v, *place, k)) for k, v in value.items())
            if hasattr(value, "_metadata"):  # The versions of a model's layers.
                copied._metadata = value._metadata  # type: ignore[attr-defined]
            return copied
        if isinstance(value, list):
            return [self._copy(each, *place, index) for index, each in enumerate(value)]
        return value
