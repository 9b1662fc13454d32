"""Looks into any module, or copies it."""

import copy
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def frozen_copy(model: nn.Module) -> nn.Module:
    """A copy in evaluation mode whose weights need no gradient."""
    try:
        frozen = copy.deepcopy(model)
    except Exception:  # A module may hold anything, and each thing fails in its own way.
        frozen = _copy_what_can_be_copied(model)
    with suppress(NotImplementedError):  # torch.export has fixed its modules' mode.
        frozen.eval()
    for weight in frozen.parameters():  # TorchScript has no `requires_grad_` of its own.
        weight.requires_grad_(False).grad = None
    return frozen


def _copy_what_can_be_copied(model: nn.Module) -> nn.Module:
    """Its modules and their tensors are new. Such things as a lock or an open file are shared."""
    parts = [part for part in model.modules() if not isinstance(part, torch.jit.ScriptModule)]
    copies: dict[int, Any] = {id(part): object.__new__(type(part)) for part in parts}
    for part in parts:
        for value in (*vars(part).values(), *part.buffers(recurse=False)):
            if isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.clone()
    for part in parts:
        vars(copies[id(part)]).update({k: _copy_or_share(v, copies) for k, v in vars(part).items()})
    return copies[id(model)]


def _copy_or_share(value: Any, copies: dict[int, Any]) -> Any:
    finished = len(copies)
    try:
        return copy.deepcopy(value, copies)
    except Exception:
        while len(copies) > finished:  # Forget the copies that were left half made.
            copies.popitem()
        if type(value) in (list, tuple):
            return type(value)(_copy_or_share(each, copies) for each in value)
        if type(value) in (dict, OrderedDict):
            return type(value)((key, _copy_or_share(each, copies)) for key, each in value.items())
        return value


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
