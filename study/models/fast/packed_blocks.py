"""A plain ViT's frozen blocks on a CPU, with the input's gradient written out.

Against autograd this saves a quarter of an attack's time: oneDNN gets its weights already packed
and adds biases and residuals itself, and attention's tensors are rearranged once each way.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import GELU, LayerNorm, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

_aten, _mkldnn = torch.ops.aten, torch.ops.mkldnn
_TYPICAL_ROWS = 2048


def can_pack(block: Block) -> bool:
    """For a block that `lean_vit` accepts."""
    return (
        type(block.mlp) is Mlp
        and type(block.mlp.act) in (nn.GELU, GELU)
        and getattr(block.mlp.act, "approximate", "none") == "none"
        and all(type(norm) in (nn.LayerNorm, LayerNorm) for norm in (block.norm1, block.norm2))
        and all(type(part) is nn.Identity for part in (block.ls1, block.ls2, block.mlp.norm))
    )


class _Linear:
    def __init__(self, layer: Any, pack: bool) -> None:
        self.weight, self.bias, self.transposed = layer.weight, layer.bias, None
        if pack:
            self.weight = _mkldnn._reorder_linear_weight(layer.weight, _TYPICAL_ROWS)
            self.transposed = _mkldnn._reorder_linear_weight(layer.weight.T, _TYPICAL_ROWS)

    def __call__(self, rows: Tensor) -> Tensor:
        return _mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")

    def then_gelu(self, rows: Tensor) -> Tensor:
        return _mkldnn._linear_pointwise(rows, self.weight, self.bias, "gelu", [], "none")

    def then_add(self, rows: Tensor, residual: Tensor) -> Tensor:
        return _mkldnn._linear_pointwise.binary(rows, residual, self.weight, self.bias, "add")

    def backward(self, gradient: Tensor) -> Tensor:
        if self.transposed is None:
            return gradient @ self.weight
        return _mkldnn._linear_pointwise(gradient, self.transposed, None, "none", [], "")


def _norm(norm: Any, rows: Tensor) -> tuple[Tensor, tuple[Any, ...]]:
    shape = norm.normalized_shape
    normalised, mean, inverse = torch.native_layer_norm(
        rows, shape, norm.weight, norm.bias, norm.eps
    )
    return normalised, (rows, shape, mean, inverse, norm.weight, None)


def _norm_backward(gradient: Tensor, saved: tuple[Any, ...]) -> Tensor:
    return _aten.native_layer_norm_backward(gradient, *saved, [True, False, False])[0]


class _Block:
    """Tokens are the rows of one matrix."""

    def __init__(self, block: Any, pack: bool) -> None:
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.qkv, self.proj = _Linear(block.attn.qkv, pack), _Linear(block.attn.proj, pack)
        self.fc1, self.fc2 = _Linear(block.mlp.fc1, pack), _Linear(block.mlp.fc2, pack)
        self.heads, self.head_dim = block.attn.num_heads, block.attn.head_dim
        self.scale = block.attn.scale

    def forward(self, rows: Tensor, images: int, tape: list[Any] | None) -> Tensor:
        normalised, saved1 = _norm(self.norm1, rows)
        query, key, value = self._split_heads(self.qkv(normalised), images, 3)
        attention = torch.bmm(query.mul_(self.scale), key.mT).softmax(-1)
        rows = self.proj.then_add(self._join_heads(torch.bmm(attention, value)[None]), rows)
        normalised, saved2 = _norm(self.norm2, rows)
        if tape is None:
            return self.fc2.then_add(self.fc1.then_gelu(normalised), rows)
        hidden = self.fc1(normalised)
        tape.append((saved1, query, key, value, attention, saved2, hidden))
        return self.fc2.then_add(F.gelu(hidden), rows)

    def backward(self, gradient: Tensor, images: int, saved: Any) -> Tensor:
        saved1, query, key, value, attention, saved2, hidden = saved
        d_hidden = self.fc2.backward(gradient)
        _aten.gelu_backward.grad_input(d_hidden, hidden, grad_input=d_hidden)
        gradient = _norm_backward(self.fc1.backward(d_hidden), saved2).add_(gradient)

        (d_mixed,) = self._split_heads(self.proj.backward(gradient), images, 1)
        d_scores = torch.bmm(d_mixed, value.mT)
        d_scores = _aten._softmax_backward_data(d_scores, attention, -1, attention.dtype)
        d_qkv = key.new_empty(3, *key.shape)
        torch.bmm(d_scores, key, out=d_qkv[0]).mul_(self.scale)
        torch.bmm(d_scores.mT, query, out=d_qkv[1])
        torch.bmm(attention.mT, d_mixed, out=d_qkv[2])
        return _norm_backward(self.qkv.backward(self._join_heads(d_qkv)), saved1).add_(gradient)

    def _split_heads(self, rows: Tensor, images: int, parts: int) -> Tensor:
        """To parts × (images·heads) × tokens × head_dim."""
        heads = rows.view(images, -1, parts, self.heads, self.head_dim).permute(2, 0, 3, 1, 4)
        return heads.contiguous().flatten(1, 2)

    def _join_heads(self, heads: Tensor) -> Tensor:
        rows = heads.unflatten(1, (-1, self.heads)).permute(1, 3, 0, 2, 4)
        return rows.reshape(-1, len(heads) * self.heads * self.head_dim)


def _run(blocks: list[_Block], tokens: Tensor, tape: list[Any] | None) -> Tensor:
    rows = tokens.flatten(0, 1)
    for block in blocks:
        rows = block.forward(rows, len(tokens), tape)
    return rows.view_as(tokens)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, blocks: list[_Block]) -> Tensor:
        ctx.blocks, ctx.tape = blocks, []
        return _run(blocks, tokens, ctx.tape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        images, gradient = len(gradient), gradient.contiguous().flatten(0, 1)
        for block in reversed(ctx.blocks):
            gradient = block.backward(gradient, images, ctx.tape.pop())
        return gradient.unflatten(0, (images, -1)), None


class PackedBlocks:
    """Make it again when the weights change. Packing them repays itself only after some passes."""

    def __init__(self, blocks: Iterable[Block], pack: bool) -> None:
        self.blocks = [_Block(block, pack) for block in blocks]

    def __call__(self, tokens: Tensor) -> Tensor:
        if tokens.requires_grad:
            return _Differentiable.apply(tokens, self.blocks)
        return _run(self.blocks, tokens, None)
