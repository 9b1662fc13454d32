"""The quicker forms of a model that attacks run on. Each is first checked against the model."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from study.models.classifier import Classifier
from study.models.fast.view import FastView
from study.models.hardware import fast_dtype
from study.models.modules import frozen_copy, trace_layers

# Multiplications for one image. In a smaller network, casts cost what low precision saves.
FEWEST_PRODUCTS = 20e6
# A view's largest error in a logit, as a share of the logits' spread.
FLOAT32_ERROR, ROUNDING_ERROR = 1e-4, 0.1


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
    @torch.enable_grad()
    def respond(candidate: nn.Module) -> tuple[Tensor, Tensor]:
        images = sample.clone().requires_grad_()
        logits = candidate(images)
        first, second = logits.gather(1, likeliest).T
        (gradient,) = torch.autograd.grad((first - second).sum(), images)
        return logits.detach(), gradient.flatten(1)

    with torch.no_grad():
        likeliest = model(sample).topk(2).indices
    try:
        logits, gradient = respond(model)
        view = build()
        view_logits, view_gradient = respond(view)
    except (RuntimeError, TypeError):  # Some layers take no other precision or memory layout.
        return None, 0.0
    error = (view_logits - logits).abs().max()
    aligned = F.cosine_similarity(view_gradient, gradient, eps=1e-30).mean() >= 0.9
    faithful = aligned and error <= tolerance * logits.std(1).mean()
    return (view, error.item()) if faithful else (None, 0.0)
