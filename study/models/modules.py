"""Looks into any module, or copies it."""

import copy

import torch
from torch import Tensor, nn


def frozen_copy(model: nn.Module) -> nn.Module:
    frozen = copy.deepcopy(model).eval().requires_grad_(False)
    frozen.zero_grad()
    return frozen


def unfuse_attention(model: nn.Module, device: torch.device) -> None:
    """On a CPU, the fused kernel's bfloat16 backward pass is several times slower."""
    if device.type == "cpu":
        for module in model.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]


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
