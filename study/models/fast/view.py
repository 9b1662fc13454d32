"""A frozen, low-precision copy of a model. Every attack runs on one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from study.models.classifier import Classifier
from study.models.fast import packed_blocks, packed_convolution
from study.models.fast.onednn import onednn_works
from study.models.hardware import fast_dtype, mixed_precision
from study.models.modules import frozen_copy, trace_layers, unfuse_attention

# Packing the weights for oneDNN costs about as much as this many passes gain by it.
PASSES_THAT_REPAY_PACKING = 5
# In float16, each image's largest gradient of a logit is brought to this, mid-way in its range.
FLOAT16_GRADIENT = 32.0


class FastView(nn.Module):
    """Takes and returns float32. The first and last layers stay in float32 too, so that a
    perturbation is not rounded away and close logits are not rounded together."""

    def __init__(self, model: nn.Module, sample: Tensor, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.dtype = dtype or fast_dtype(sample.device)
        self.model: Any = frozen_copy(model)
        self.lean = isinstance(model, Classifier) and model.lean
        self._on_onednn = (
            sample.is_cpu and self.dtype == fast_dtype(sample.device) == torch.bfloat16
        ) and onednn_works()
        if sample.is_cuda:
            # cuDNN's attention plans anew for each batch size, and attacks meet hundreds. It stays
            # off, since checkpointing must meet the same kernel again in the backward pass.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.overflowed = torch.zeros((), dtype=torch.bool, device=sample.device)
        """Whether float16 has given a logit or a gradient that is not finite."""
        self._blocks: packed_blocks.PackedBlocks | None = None
        self._convolutions: dict[nn.Module, torch.Size] = {}
        if self.lean:
            self.model.get_submodule("net.blocks").to(self.dtype)
        elif self.dtype != torch.float32:
            self._lower_inner_layers(sample)
        # By dtype, since a multi-tensor copy is one CUDA kernel only if they are all alike.
        self._groups: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        for own, original in zip(_tensors(self.model), _tensors(model), strict=True):
            copies, originals = self._groups.setdefault(own.dtype, ([], []))
            copies.append(own)
            originals.append(original)
        self._prepare(pack=True)

    def _lower_inner_layers(self, sample: Tensor) -> None:
        traced = trace_layers(self.model, sample)
        for layer, shape in dict(traced).items():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
            if layer is traced[0][0] or layer is traced[-1][0]:
                layer.forward = partial(_in_float32, layer.forward)
                continue
            layer.to(self.dtype)
            if self._on_onednn and packed_convolution.can_pack(layer):
                self._convolutions[layer] = shape
        unfuse_attention(self.model, sample.device)

    @torch.no_grad()
    def refresh(self, passes: float = math.inf) -> None:
        """Catch up with the model's weights and buffers, for about so many passes."""
        for copies, originals in self._groups.values():
            torch._foreach_copy_(copies, originals)
        self._prepare(pack=passes >= PASSES_THAT_REPAY_PACKING)

    def _prepare(self, pack: bool) -> None:
        for layer, shape in self._convolutions.items():
            vars(layer).pop("forward", None)
            if pack:
                layer.forward = packed_convolution.PackedConvolution(layer, shape)
        inner = list(self.model.net.blocks)[:-1] if self.lean and self._on_onednn else []
        if inner and all(map(packed_blocks.can_pack, inner)):
            self._blocks = packed_blocks.PackedBlocks(inner, pack)

    def forward(self, images: Tensor) -> Tensor:
        if self.dtype != torch.float16:
            return self._logits(images)
        logits = self._watched(self._logits(images := images.view_as(images)))
        if logits.requires_grad:
            scales: list[Tensor] = []

            def scale(gradient: Tensor) -> Tensor:
                scales.append(FLOAT16_GRADIENT / gradient.abs().amax(1).clamp_min(1e-30))
                return gradient * scales[-1][:, None]

            logits.register_hook(scale)
            images.register_hook(lambda g: self._watched(g) / scales.pop().view(-1, 1, 1, 1))
        return logits

    def _watched(self, values: Tensor) -> Tensor:
        self.overflowed.logical_or_(~values.isfinite().all())
        return values

    def _logits(self, images: Tensor) -> Tensor:
        if not self.lean:
            with mixed_precision(images.device, self.dtype):
                return self.model(images).float()
        count = len(images)
        # oneDNN compiles kernels for each new shape, which costs more than a few spare images.
        if self._on_onednn and (spare := -count % max(1, 32 // self.model.architecture.tokens)):
            images = F.pad(images, (0, 0, 0, 0, 0, 0, 0, spare))
        return self.model.features_and_logits(images, self._blocks)[1][:count]


def _tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def _in_float32(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with torch.autocast(inputs.device.type, enabled=False):
        return forward(inputs.float())
