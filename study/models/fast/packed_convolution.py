"""A frozen convolution on a CPU, whose weights oneDNN need not rearrange at every call."""

from typing import Any

import torch
from torch import Tensor, nn

_mkldnn = torch.ops.mkldnn


def can_pack(layer: nn.Module) -> bool:
    """Subclasses may pad or standardise, and depthwise weights are too few to matter."""
    return (
        type(layer) is nn.Conv2d
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and not isinstance(layer.padding, str)
    )


class PackedConvolution:
    """Stands in for the layer's `forward`. Make it again when the weights change."""

    def __init__(self, layer: Any, shape: torch.Size) -> None:
        """`shape` is a typical input's."""
        self.bias, self.dtype, self.kernel = layer.bias, layer.weight.dtype, layer.kernel_size
        self.geometry = (layer.padding, layer.stride, layer.dilation, 1)
        self.weight = _mkldnn._reorder_convolution_weight(layer.weight, *self.geometry, shape)
        # The input's gradient is the transposed convolution with the same weights.
        output = self.forward(torch.zeros(shape, dtype=self.dtype))
        self.transposed = _mkldnn._reorder_convolution_transpose_weight(
            layer.weight, layer.padding, self._unread(shape[2:]), *self.geometry[1:], output.shape
        )

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype)
        return _Differentiable.apply(inputs, self) if inputs.requires_grad else self.forward(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return _mkldnn._convolution_pointwise(
            inputs, self.weight, self.bias, *self.geometry, "none", [], ""
        )

    def backward(self, gradient: Tensor, sides: torch.Size) -> Tensor:
        geometry = (self.geometry[0], self._unread(sides), *self.geometry[1:])
        return _mkldnn._convolution_transpose_pointwise(
            gradient, self.transposed, None, *geometry, "none", [], ""
        )

    def _unread(self, sides: torch.Size) -> list[int]:
        """A stride can leave the input's last rows and columns unread."""
        axes = zip(sides, self.kernel, *self.geometry[:3], strict=True)
        return [(n + 2 * pad - gap * (k - 1) - 1) % step for n, k, pad, step, gap in axes]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, convolution: PackedConvolution) -> Tensor:
        ctx.convolution, ctx.sides = convolution, inputs.shape[2:]
        return convolution.forward(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.convolution.backward(gradient, ctx.sides), None
