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
"""All blocks but the last."""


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
    *inner, last = net.blocks
    for block in () if blocks else inner:
        tokens = _run_block(net, block, tokens, _attend)
    tokens = blocks(tokens) if blocks else tokens
    # The head reads the class token alone, so the last block computes no other.
    class_token = _run_block(net, last, tokens, _attend_from_class_token)[:, 0]
    return net.head_drop(net.fc_norm(net.norm(class_token.float())))


def _run_block(
    net: Any, block: Any, tokens: Tensor, attend: Callable[[Any, Tensor], Tensor]
) -> Tensor:
    def run(tokens: Tensor) -> Tensor:
        attended = block.attn.proj_drop(block.attn.proj(attend(block.attn, block.norm1(tokens))))
        tokens = tokens[:, : attended.shape[1]] + block.drop_path1(block.ls1(attended))
        return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))

    return checkpoint(run, tokens, use_reentrant=False) if net.grad_checkpointing else run(tokens)


def _embed(embed: PatchEmbed, images: Tensor) -> Tensor:
    """The patch convolution as one matrix product, whose input gradient is far cheaper."""
    height, width = embed.patch_size
    patches = images.unflatten(3, (-1, width)).unflatten(2, (-1, height)).permute(0, 2, 4, 1, 3, 5)
    grid = F.linear(patches.flatten(3), embed.proj.weight.flatten(1), embed.proj.bias)
    return embed.norm(grid.flatten(1, 2) if embed.flatten else grid)


def _attend(attention: Any, tokens: Tensor) -> Tensor:
    heads = attention.qkv(tokens).unflatten(2, (3, attention.num_heads, -1))
    query, key, value = (part.transpose(1, 2) for part in heads.unbind(2))
    if tokens.is_cuda:
        mixed = F.scaled_dot_product_attention(query, key, value)
    else:
        # Written out, since the fused CPU kernel's backward pass is several times slower.
        mixed = ((query * attention.scale) @ key.contiguous().mT).softmax(-1) @ value
    return mixed.transpose(1, 2).flatten(2)


def _attend_from_class_token(attention: Any, tokens: Tensor) -> Tensor:
    """With one query, no token needs a key or a value: the query goes back through the keys'
    weights, and the tokens are mixed before the values' weights. The keys' bias cancels."""
    to_query, to_key, to_value = attention.qkv.weight.unflatten(0, (3, attention.num_heads, -1))
    bias = attention.qkv.bias
    query_bias, _, value_bias = (0, 0, 0) if bias is None else bias.unflatten(0, (3, -1))
    query = (F.linear(tokens[:, 0], to_query.flatten(0, 1)) + query_bias) * attention.scale
    probes = query.unflatten(1, (attention.num_heads, -1)).transpose(0, 1).contiguous() @ to_key
    pooled = (probes.transpose(0, 1).contiguous() @ tokens.mT).softmax(-1) @ tokens
    mixed = pooled.transpose(0, 1).contiguous() @ to_value.mT
    return (mixed.transpose(0, 1).flatten(1) + value_bias)[:, None]
