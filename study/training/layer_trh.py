"""Each layer's trace of the Hessian, by Hutchinson's estimator: the mean of vᵀHv for random ±1."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from study.data.sampling import stratified
from study.data.splits import Split
from study.models.hardware import to_device, to_images
from study.models.modules import frozen_copy
from study.robust.registry import LOSSES
from study.training.step import Updater

IMAGES, IMAGES_AT_ONCE = 64, 16


def layer_traces(updater: Updater, images: Split) -> dict[str, list[float]]:
    """For the plain robust loss on a sample of the images: each estimate and its standard error."""
    settings, group = updater.settings, updater.group
    sample = images.select(stratified(images.labels, max(IMAGES, group.size), settings.seed))
    rows = np.arange(len(sample))[group.rows(len(sample))]
    clean = to_images(sample.pixels[rows], group.device)
    labels = to_device(sample.labels[rows], group.device)
    generator = torch.Generator(group.device).manual_seed(settings.seed)
    attacked = updater.attack(clean, labels, len(sample), settings.train_epsilon, generator)

    model = frozen_copy(updater.model).requires_grad_()
    layers = layers_of(model.get_submodule("net"))
    plain = settings.train.model_copy(update={"s2o": 0})
    loss = LOSSES[plain.loss](plain, updater.loss.bias)
    probes = max(2, settings.evaluate.layer_trh)
    samples = torch.zeros(len(layers), probes, dtype=torch.float64, device=group.device)
    size = min(IMAGES_AT_ONCE, plain.micro_batch or IMAGES_AT_ONCE)
    for start in range(0, len(rows), size):
        part = [tensor[start : start + size] for tensor in (clean, attacked, labels)]
        # Fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            value = loss.terms(model.features_and_logits, *part)[0].sum() / len(sample)
        # Other probes for each part, since the sum's noise then averages out.
        generator.manual_seed(settings.seed + 1 + int(rows[start]))
        samples += hutchinson(value, list(layers.values()), probes, generator)
    samples = group.sum(samples)
    summary = torch.stack([samples.mean(1), samples.std(1) / probes**0.5], 1)
    return dict(zip(layers, summary.tolist(), strict=True))


def layers_of(net: nn.Module) -> dict[str, list[Tensor]]:
    """The network's top-level parts, and each block of a stack of them."""
    layers: dict[str, list[Tensor]] = {}
    for name, weight in net.named_parameters():
        top, _, rest = name.partition(".")
        index = rest.partition(".")[0]
        layers.setdefault(f"{top}.{index}" if index.isdigit() else top, []).append(weight)
    return layers


def hutchinson(
    loss: Tensor, layers: list[list[Tensor]], probes: int, generator: torch.Generator
) -> Tensor:
    """vᵀHv for each layer and probe. A probe covers one layer, so others add no noise to it."""
    samples = loss.new_zeros(len(layers), probes)
    for row, weights in enumerate(layers):
        gradient = _flat_gradient(loss, weights, create_graph=True)
        for column in range(probes if gradient.requires_grad else 0):
            probe = torch.empty_like(gradient).bernoulli_(generator=generator) * 2 - 1
            samples[row, column] = _flat_gradient(gradient @ probe, weights) @ probe
    return samples


def _flat_gradient(value: Tensor, weights: list[Tensor], create_graph: bool = False) -> Tensor:
    gradients = torch.autograd.grad(
        value, weights, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([gradient.flatten() for gradient in gradients])
