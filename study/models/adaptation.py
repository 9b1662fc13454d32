"""Fits a pretrained network to the images and classes at hand."""

import copy
import zlib

import torch
import torch.nn.functional as F
from torch import nn

from study.errors import InputError, cause
from study.models.backbones import Net, is_vit, set_size
from study.models.classifier import Architecture, Classifier
from study.settings.sections.model import ModelSettings
from study.settings.values import untiled

SMALLEST_IMAGE = 8


def choose_architecture(settings: ModelSettings, net: Net, usual_size: int) -> Architecture:
    """Fill in the sizes that the settings leave open."""
    own_size = net.pretrained_cfg["input_size"][-1]
    largest = min(own_size, settings.max_image_size or own_size)
    size = settings.image_size or max(SMALLEST_IMAGE, min(usual_size, largest))
    if not is_vit(net):
        for key in ("patch_size", "depth"):
            if value := getattr(settings, key):
                raise InputError(
                    f"model.{key}: {value} applies only to plain ViTs, and {settings.name} is "
                    f"none. Set model.{key} to null."
                )
        if net.pretrained_cfg.get("fixed_input_size"):
            size = settings.image_size or own_size
        return Architecture(settings.name, size)

    if settings.depth and settings.depth > len(net.blocks):
        raise InputError(
            f"model.depth: {settings.depth} is more than the {len(net.blocks)} blocks of "
            f"{settings.name}. Lower it, or set it to null."
        )
    own_patch = net.patch_embed.patch_size[0]
    # The finest patch that makes no more tokens than the usual 14×14.
    patches = [patch for patch in (4, 8) if patch < own_patch and size <= 14 * patch] + [own_patch]
    patch = settings.patch_size or patches[0]
    if settings.image_size is None:
        if patch > size:
            raise InputError(
                f"model.patch_size: {patch} is larger than the images ({size} pixels). "
                "Lower it, or set model.image_size."
            )
        if settings.patch_size and size % patch:
            raise InputError(untiled(size, patch))
        size = round(size / patch) * patch
    elif size % patch:
        raise InputError(untiled(size, patch))
    return Architecture(settings.name, size, patch, settings.depth or len(net.blocks))


def reshape(net: Net, architecture: Architecture) -> None:
    """Change the network, in place, to the architecture's sizes."""
    size = (architecture.network_size,) * 2
    if architecture.patch_size:
        kernel, patch = net.patch_embed.proj.weight.detach(), architecture.patch_size
        net.set_input_size(img_size=size, patch_size=(patch, patch))
        # Summing the kernel in blocks answers a small image as the model would its enlargement.
        summed = F.adaptive_avg_pool2d(kernel, patch) * (kernel.shape[-1] / patch) ** 2
        net.patch_embed.proj.weight = nn.Parameter(summed)
        net.blocks = net.blocks[: architecture.depth]
    elif hasattr(net, "set_input_size") and size != tuple(net.pretrained_cfg["input_size"][1:]):
        set_size(net, architecture.network_size)


def adapt(backbone: Net, architecture: Architecture, classes: list[str], seed: int) -> Classifier:
    """A copy of the backbone in the architecture's sizes, with a new head."""
    net = copy.deepcopy(backbone)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        reshape(net, architecture)
        torch.default_generator.manual_seed(seed)
        net.reset_classifier(len(classes))
    mean, std = net.pretrained_cfg["mean"], net.pretrained_cfg["std"]
    return Classifier(net, architecture, classes, list(mean), list(std)).eval()


@torch.no_grad()
def take_rows(model: Classifier, parent: Classifier, seed: int) -> None:
    """Take over the parent's normalisation, and its head's row for each class of the same name."""
    model.mean.copy_(parent.mean)
    model.std.copy_(parent.std)
    head, old, rows = model.head, parent.head, {c: row for row, c in enumerate(parent.classes)}
    for row, name in enumerate(model.classes):
        if name in rows:
            head.weight[row] = old.weight[rows[name]]
        else:
            # Seeded by name: by position, it would be where one of the parent's rows started.
            generator = torch.Generator().manual_seed(zlib.crc32(ascii(name).encode(), seed))
            bound = head.in_features**-0.5
            head.weight[row].uniform_(-bound, bound, generator=generator)
        if head.bias is not None:
            head.bias[row] = old.bias[rows[name]] if name in rows else old.bias.mean()


def checkpoint_activations(model: Classifier) -> None:
    net: Net = model.net
    try:
        net.set_grad_checkpointing(True)
    except (AssertionError, AttributeError, NotImplementedError):
        raise InputError(
            f"train.checkpoint_activations: timm has none for {model.architecture.name}. "
            "Set it to false, and save memory with train.micro_batch."
        ) from None


@torch.no_grad()
def check_runs(model: Classifier) -> tuple[torch.Tensor, torch.Tensor]:
    """Some images and the model's logits for them, or an error that says why there are none."""
    size, name = model.image_size, model.architecture.name
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        return images, model(images)
    except (RuntimeError, AssertionError, ValueError) as error:
        side = model.architecture.network_size
        own_size = model.net.pretrained_cfg["input_size"][-1]  # type: ignore[index]
        raise InputError(
            f"model.image_size: {name} cannot take {side}×{side} RGB images ({cause(error)}). "
            f"Its own size is {own_size}."
        ) from None


@torch.no_grad()
def check_trainable(model: Classifier) -> None:
    """TrH is taken over the last linear layer, so that layer alone must make the logits."""
    images, logits = check_runs(model)
    if isinstance(model.head, nn.Linear):
        features, by_head = model.features_and_logits(images)
        if features.ndim == 2 and torch.allclose(by_head, logits, rtol=1e-3, atol=1e-3):
            return
    raise InputError(
        f"model.name: {model.architecture.name} does not end in one linear layer, which TrH "
        "needs. Choose another model, such as one that is not distilled."
    )
