"""Refuses a model whose robust accuracy the attacks would overstate."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from study.data.splits import Split
from study.errors import InputError, Unscorable, cause, is_out_of_memory
from study.models.hardware import to_images
from study.models.modules import frozen_copy

REPEATS = 8
STEPS = 1 / 255, 8 / 255
"""Whole pixel values, so that a step crosses any rounding of the pixels."""
TOLERANCE = 0.05
"""The share of a change in the logits that the gradient may fail to explain."""
MOST_SEGMENTS = 64
FLAT_SLOPE = 1e-2
"""As a share of the slope that it takes to get from one image's logits to another's."""

_SATURATING = {
    "Softmax": "probabilities, as from a softmax",
    "Sigmoid": "probabilities, as from a sigmoid",
    "Tanh": "clipped scores, as from a tanh",
}
_JOINING = {"Add", "Sub", "Cat", "Stack"}
_RESCALING = {"Mul", "Div", "Neg", "Rsub", "ToCopy", "Clone", "View", "Squeeze", "Unsqueeze"}
_NOT_LOGITS = (
    "The model returns {}, not logits. These flatten the gradient, so the attacks would "
    "overstate its robustness. Return the last layer's output, with nothing applied to it."
)
_NO_GRADIENT = (
    "{}, so the attacks would overstate the model's robustness. Remove any no_grad, detach, "
    "rounding or saturating function between the pixels and the logits. To keep rounding to "
    "1/255, let the gradient through it: x + (rounded - x).detach()."
)


@torch.no_grad()
def check_model(model: nn.Module, sample: np.ndarray, split: Split) -> np.ndarray:
    """Its logits on the sample's first two images."""
    model = frozen_copy(model).cpu().float()
    images = to_images(sample, torch.device("cpu"))
    with torch.random.fork_rng(devices=[]):
        probe = _respond(model, images[:2])
        _check_shape(probe, len(images[:2]), split)
        # Large images cost more, and each tells more.
        images = images[:: 1 if images[0].numel() <= 3 * 64 * 64 else 2]
        images = images[torch.arange(max(8, len(images))) % len(images)]
        torch.default_generator.manual_seed(0)
        nearby = _moved(images, torch.randint(-8, 9, images.shape) / 255)
        clean, moved = model(images).double(), model(nearby).double()
        logits = torch.cat([clean, moved])
        if not (probe.isfinite().all() and logits.isfinite().all()):
            raise Unscorable(
                "The model's logits are NaN or infinite on clean images. If it takes the "
                "logarithm of a softmax, return the softmax's input instead."
            )
        _check_last_function(model, images[:1])
        noise = _rounding_noise(logits)
        _check_repeatable(model, images, clean, noise)
        if _varies(logits, noise):
            _check_logits(model, images, logits)
            _check_gradient(model, nearby, moved, noise)
            _check_not_flat(model, images, clean, noise)
        else:  # It is constant, and so truly robust, unless it only saturates on these images.
            others = torch.cat([1 - images, torch.rand_like(images).round()])
            if _varies(logits := torch.cat([logits, model(others)]), noise):
                _check_logits(model, images, logits)
    return probe.numpy()


def _respond(model: nn.Module, images: Tensor) -> Any:
    try:
        return model(images)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise Unscorable(
            f"The model cannot take images of C×H×W = {tuple(images.shape[1:])} ({cause(error)})."
        ) from None


def _check_shape(logits: Any, count: int, split: Split) -> None:
    if not (isinstance(logits, Tensor) and logits.is_floating_point()):
        raise Unscorable(_NOT_LOGITS.format("labels or one-hot answers"))
    if logits.ndim != 2 or len(logits) != count or logits.shape[1] < max(2, split.labels.max() + 1):
        raise Unscorable(
            f"The model returns {tuple(logits.shape[1:])} logits an image, but needs one for "
            f"each class, two at least, and the labels go up to {split.labels.max()}."
        )


def _rounding_noise(logits: Tensor) -> float:
    """How far rounding alone may move one of these logits, in the precision that they have."""
    # A class that is switched off by a huge negative number does not count.
    size = logits.abs().where(logits != logits[0], logits.amax(1, keepdim=True).abs()).max().item()
    for dtype in (torch.bfloat16, torch.float16):
        if torch.equal(logits.to(dtype).double(), logits):
            return 4 * torch.finfo(dtype).eps * size
    return 1e-5 * size


def _varies(logits: Tensor, noise: float) -> bool:
    return bool((logits - logits[0]).abs().max() > noise)


def _check_repeatable(model: nn.Module, images: Tensor, logits: Tensor, noise: float) -> None:
    first = model(images[:1])
    again = [(model(images[:1]), first) for _ in range(REPEATS)] + [(model(images), logits)]
    if any((now - before).abs().max() > noise for now, before in again):
        raise Unscorable(
            "The model's output is random: the same image gave other logits when asked again. "
            "The attacks assume that it is not, and would overstate its robustness. Turn off any "
            "noise, dropout or augmentation in evaluation mode."
        )
    if (first - logits[:1]).abs().max() > 100 * noise:
        raise Unscorable(
            "The model's logits for an image depend on the other images in its batch, so it has "
            "no one robust accuracy. Normalise with fixed statistics, not the batch's."
        )


@torch.enable_grad()
def _check_last_function(model: nn.Module, image: Tensor) -> None:
    """Follows autograd's graph back from the output, through scaling, sums and reshaping."""
    try:
        pending, visited = [model(image.clone().requires_grad_()).grad_fn], set()
    except RuntimeError:
        return  # `_gradient` says why.
    while pending:
        if (node := pending.pop()) is None or node in visited:
            continue
        visited.add(node)
        name = node.name().partition("Backward")[0]
        if name in _SATURATING:
            raise Unscorable(_NOT_LOGITS.format(_SATURATING[name]))
        inputs = [each for each, _ in node.next_functions if each]
        if name in _JOINING or (name in _RESCALING and len(inputs) == 1):
            pending += inputs


def _check_logits(model: nn.Module, images: Tensor, logits: Tensor) -> None:
    varying = logits[:, logits.amax(0) > logits.amin(0)]
    low, high = varying.min().item(), varying.max().item()
    if logits.min() >= 0 and _stays_in_range(model, images, max(1, logits.sum(1).max().item())):
        sums = logits.sum(1)
        if torch.equal(logits, logits.round()) and high == 1:
            raise Unscorable(_NOT_LOGITS.format("one-hot answers"))
        if sums.max() - sums.min() <= 1e-5 * sums.max():
            raise Unscorable(_NOT_LOGITS.format(_SATURATING["Softmax"]))
        if high <= 1 and high - low > 0.5:
            raise Unscorable(_NOT_LOGITS.format(_SATURATING["Sigmoid"]))
    # Dead units can give many images the very same logits, and those count once.
    distinct = varying.unique(dim=0)
    if len(distinct) >= 8 and (distinct <= low + 1e-6 * (high - low)).double().mean() > 0.25:
        raise Unscorable(_NOT_LOGITS.format("clipped scores, as from a tanh, ReLU or clamp"))


def _stays_in_range(model: nn.Module, images: Tensor, high: float) -> bool:
    """Logits that happen to look like probabilities stop doing so far outside the images' range."""
    with suppress(RuntimeError, AssertionError, ValueError):  # It may insist on that range.
        logits = model(torch.cat([100 * images[:2], -100 * images[:2]]))
        return not ((logits < 0) | (logits > 1.001 * high)).any()
    return True


def _check_gradient(model: nn.Module, images: Tensor, logits: Tensor, noise: float) -> None:
    """The short step is quick to check. The long one outweighs low precision inside the model."""
    for step in STEPS:
        ends = _moved(images, step * torch.randn_like(images).sign())
        share = _unexplained_share(model, images, ends, model(ends) - logits, noise)
        if share <= TOLERANCE:
            return
    why = f"The gradient misses {min(1, share):.0%} of how the logits change with the pixels"
    raise Unscorable(_NO_GRADIENT.format(why))


def _unexplained_share(
    model: nn.Module, starts: Tensor, ends: Tensor, changes: Tensor, noise: float
) -> float:
    """A true gradient, integrated along a line, gives the change in the logits between its ends.

    That holds across ReLUs' kinks too, so the integral is refined until it agrees or settles.
    """
    # A random mix of the logits for each image. Adding a number to all of them changes nothing.
    mix = torch.randn(changes.shape)
    mix = F.normalize(mix - mix.mean(1, keepdim=True))
    change, direction = (changes * mix).sum(1), (ends - starts).flatten(1)
    slopes: list[Tensor] = []
    integral, segments = torch.zeros_like(change), 1
    while True:
        # The middles of twice as many segments lie between the points that were taken before.
        points = (starts.lerp(ends, (number + 0.5) / segments) for number in range(segments))
        slopes += [(_gradient(model, each, mix) * direction).sum(1) for each in points]
        before, integral = integral, torch.stack(slopes).mean(0)
        missing = (integral - change).norm().item() - noise * len(change) ** 0.5
        if missing <= 0:
            return 0
        if not integral.any():
            raise Unscorable(_NO_GRADIENT.format("No gradient reaches the pixels"))
        share = (missing / change.norm()).item()
        has_settled = segments >= 8 and (integral - before).norm() < missing / 10
        if share <= TOLERANCE or has_settled or segments >= MOST_SEGMENTS:
            return share
        segments *= 2


def _moved(images: Tensor, steps: Tensor) -> Tensor:
    return (images + steps).clamp(0, 1)


def _check_not_flat(model: nn.Module, images: Tensor, logits: Tensor, noise: float) -> None:
    """Where a function saturates, its gradient is true but leads nowhere."""
    top = logits.topk(2).indices
    margins = torch.zeros(logits.shape).scatter(1, top, torch.tensor([1.0, -1]).expand(top.shape))
    centred = logits - logits.mean(1, keepdim=True)
    rise, run = ((x - x.mean(0)).flatten(1).norm(dim=1).mean() for x in (centred, images))
    if rise <= noise or not run:
        return
    slopes = _gradient(model, images, margins).norm(dim=1)
    flat = (slopes < FLAT_SLOPE * rise / run).double().mean()
    # A model that has collapsed to one answer may well be flat.
    if flat == 1 or (flat > 1 / 8 and len(top[:, 0].unique()) > 1):
        raise Unscorable(_NO_GRADIENT.format(f"The gradient vanishes on {flat:.0%} of the images"))


@torch.enable_grad()
def _gradient(model: nn.Module, images: Tensor, mix: Tensor) -> Tensor:
    """Of each image's logits, weighted by `mix`. Four at a time, which bounds the memory."""
    gradients = []
    for part, weights in zip(images.split(4), mix.split(4), strict=True):
        points = part.clone().requires_grad_()
        try:
            total = (model(points) * weights).sum() + 0 * points.sum()
            gradients += torch.autograd.grad(total, points)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            why = f"The model has no gradient ({cause(error)})"
            raise Unscorable(_NO_GRADIENT.format(why)) from None
    gradient = torch.cat(gradients).flatten(1).double()
    if not gradient.isfinite().all():
        raise Unscorable(
            "The model's gradient is NaN or infinite, so the attacks would overstate its "
            "robustness. Look for a root, a power or a logarithm of zero, and add a little to it."
        )
    return gradient
