"""The quicker forms of a model that attacks run on. Each is first checked against the model."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from study.errors import is_out_of_memory
from study.models.classifier import Classifier
from study.models.fast.agreement import FLOAT32_ERROR, ROUNDING_ERROR, compare
from study.models.fast.view import FastView
from study.models.hardware import fast_dtype
from study.models.modules import frozen_copy, trace_layers

# Multiplications for one image. In a smaller network, casts cost what low precision saves.
FEWEST_PRODUCTS = 20e6


def float32_view(model: nn.Module, sample: Tensor) -> nn.Module:
    """As exact as the model. It is the model itself if no quicker form is."""

    def build() -> nn.Module:
        if _is_lean(model):
            return FastView(model, sample, torch.float32)
        return frozen_copy(model).to(memory_format=torch.channels_last)

    view, _ = _checked(build, model, sample, FLOAT32_ERROR)
    return model if view is None else view


def rounding_view(model: nn.Module, sample: Tensor) -> tuple[nn.Module | None, float]:
    """The view in low precision and its largest error in a logit, where it is of use."""
    dtype = fast_dtype(sample.device)
    if dtype == torch.float32 or not (_is_lean(model) or _is_large(model, sample)):
        return None, 0.0
    return _checked(lambda: FastView(model, sample, dtype), model, sample, ROUNDING_ERROR)


def _is_lean(model: nn.Module) -> bool:
    return isinstance(model, Classifier) and model.lean


def _is_large(model: nn.Module, sample: Tensor) -> bool:
    products = 0.0
    for layer, shape in trace_layers(model, sample[:1]):
        if isinstance(layer, nn.Conv2d):
            places = shape.numel() / (layer.in_channels * layer.stride[0] * layer.stride[1])
        else:
            places = shape[:-1].numel()
        products += places * layer.get_parameter("weight").numel()
    return products >= FEWEST_PRODUCTS


def _checked(
    build: Callable[[], nn.Module], model: nn.Module, sample: Tensor, tolerance: float
) -> tuple[nn.Module | None, float]:
    try:
        agreement = compare(view := build(), model, sample)
    except (RuntimeError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        return None, 0.0  # Some layers take no other precision or memory layout.
    return (view, agreement.error) if agreement.within(tolerance) else (None, 0.0)
