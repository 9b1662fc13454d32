"""timm's plain ViT, computed with less work. Other models take their own forward pass."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Blocks = Callable[[Tensor], Tensor]
"""From all tokens to the last block's class token."""


def applies_to(net: nn.Module) -> bool:
    return (
        type(net) is VisionTransformer
        and type(net.patch_embed) is PatchEmbed
        and net.global_pool == "token"
        and all(map(_is_plain, net.blocks))
    )


def _is_plain(block: nn.Module) -> bool:
    if type(block) is not Block or type(block.attn) is not Attention:
        return False
    parts = {name for name, part in block.attn.named_children() if type(part) is not nn.Identity}
    return parts == {"qkv", "attn_drop", "proj", "proj_drop"} and block.attn.attn_drop.p == 0


def features(net: VisionTransformer, images: Tensor, blocks: Blocks | None = None) -> Tensor:
    """The head's input. Only the blocks run in low precision, by their dtype or by autocast."""
    with torch.autocast(images.device.type, enabled=False):
        tokens = net.norm_pre(net.patch_drop(net._pos_embed(_embed(net.patch_embed, images))))
    tokens = tokens.to(net.get_parameter("blocks.0.attn.qkv.weight").dtype)
    class_token = blocks(tokens) if blocks else _run_blocks(net, tokens)
    return net.head_drop(net.fc_norm(net.norm(class_token.float())))


def _run_blocks(net: Any, tokens: Tensor) -> Tensor:
    for index, block in enumerate(net.blocks, 1):
        arguments = (block, tokens, index == len(net.blocks))
        if net.grad_checkpointing:
            tokens = checkpoint(_run_block, *arguments, use_reentrant=False)
        else:
            tokens = _run_block(*arguments)
    return tokens[:, 0]


def _run_block(block: Any, tokens: Tensor, last: bool) -> Tensor:
    # The head reads the class token alone, so the last block computes no other.
    attended = _attend(block.attn, block.norm1(tokens), last)
    tokens = (tokens[:, :1] if last else tokens) + block.drop_path1(block.ls1(attended))
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))


def _embed(embed: PatchEmbed, images: Tensor) -> Tensor:
    """The patch convolution as one matrix product, whose input gradient is far cheaper."""
    height, width = embed.patch_size
    patches = images.unflatten(3, (-1, width)).unflatten(2, (-1, height)).permute(0, 2, 4, 1, 3, 5)
    grid = F.linear(patches.flatten(3), embed.proj.weight.flatten(1), embed.proj.bias)
    return embed.norm(grid.flatten(1, 2) if embed.flatten else grid)


def _attend(attention: Any, tokens: Tensor, class_token_only: bool) -> Tensor:
    def project(inputs: Tensor, rows: slice | None = None) -> tuple[Tensor, ...]:
        weight, bias = attention.qkv.weight, attention.qkv.bias
        if rows is not None:
            weight, bias = weight[rows], None if bias is None else bias[rows]
        heads = F.linear(inputs, weight, bias).unflatten(2, (-1, count, attention.head_dim))
        return tuple(part.transpose(1, 2) for part in heads.unbind(2))

    count = attention.num_heads
    if class_token_only:
        width = count * attention.head_dim
        (query,) = project(tokens[:, :1].contiguous(), slice(width))
        key, value = project(tokens, slice(width, None))
    else:
        query, key, value = project(tokens)
    if tokens.is_cuda:
        mixed = F.scaled_dot_product_attention(query, key, value)
    else:
        # Written out, since the fused CPU kernel's backward pass is several times slower.
        mixed = ((query * attention.scale) @ key.contiguous().mT).softmax(-1) @ value
    return attention.proj_drop(attention.proj(mixed.transpose(1, 2).flatten(2)))
