"""A frozen, low-precision copy of a model. Every attack runs on one."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from study.robust.classifier import Classifier
from study.robust.hardware import fast_dtype, mixed_precision
from study.robust.packed_blocks import PackedBlocks, can_pack


def frozen_copy(model: nn.Module) -> nn.Module:
    frozen = copy.deepcopy(model).eval().requires_grad_(False)
    frozen.zero_grad()
    return frozen


class FastView(nn.Module):
    """Takes and returns float32. The first and last layers stay in float32 too, so that a
    perturbation is not rounded away and close logits are not rounded together."""

    def __init__(self, model: nn.Module, sample: Tensor, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.dtype = dtype or fast_dtype(sample.device)
        self.model: Any = frozen_copy(model)
        self.packed: PackedBlocks | None = None
        self.lean = isinstance(model, Classifier) and model.lean
        if self.lean:
            blocks: Any = self.model.get_submodule("net.blocks").to(self.dtype)
            native = sample.is_cpu and self.dtype == fast_dtype(sample.device) == torch.bfloat16
            if native and all(map(can_pack, blocks)):
                self.packed = PackedBlocks(blocks)
        elif self.dtype != torch.float32:
            self._lower_inner_layers(sample)
        # By dtype, since a multi-tensor copy is one CUDA kernel only if they are all alike.
        self._groups: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        for own, original in zip(_tensors(self.model), _tensors(model), strict=True):
            copies, originals = self._groups.setdefault(own.dtype, ([], []))
            copies.append(own)
            originals.append(original)

    def _lower_inner_layers(self, sample: Tensor) -> None:
        layers = [layer for layer, _ in trace_layers(self.model, sample)]
        for layer in dict.fromkeys(layers):
            if layer is layers[0] or layer is layers[-1]:
                layer.forward = partial(_in_float32, layer.forward)
            else:
                layer.to(self.dtype)
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        unfuse_attention(self.model, sample.device)

    @torch.no_grad()
    def refresh(self) -> None:
        """Catch up with the model's weights and buffers."""
        for copies, originals in self._groups.values():
            torch._foreach_copy_(copies, originals)
        if self.packed:
            self.packed = PackedBlocks(self.model.net.blocks)

    def forward(self, images: Tensor) -> Tensor:
        if self.lean:
            return self.model.features_and_logits(images, self.packed)[1]
        with mixed_precision(images.device, self.dtype):
            return self.model(images).float()


def unfuse_attention(model: nn.Module, device: torch.device) -> None:
    """On a CPU, the fused kernel's bfloat16 backward pass is several times slower."""
    if device.type == "cpu":
        for module in model.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]


def _tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def trace_layers(model: nn.Module, sample: Tensor) -> list[tuple[nn.Module, torch.Size]]:
    """The linear and convolutional layers in the order that they run, with their inputs' shapes."""
    order: list[tuple[nn.Module, torch.Size]] = []
    hooks = [
        module.register_forward_pre_hook(
            lambda layer, inputs: order.append((layer, inputs[0].shape))
        )
        for module in model.modules()
        if isinstance(module, nn.Linear | nn.Conv2d)
    ]
    with torch.no_grad():
        model(sample)
    for hook in hooks:
        hook.remove()
    return order


def _in_float32(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with torch.autocast(inputs.device.type, enabled=False):
        return forward(inputs.float())
