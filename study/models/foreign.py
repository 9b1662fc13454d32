"""Someone else's timm classifier, from its name and a weights file."""

from dataclasses import dataclass
from pathlib import Path

from study.data.dataset import Dataset
from study.data.images import usual_side
from study.errors import InputError
from study.models import backbones
from study.models.adaptation import SMALLEST_IMAGE, check_runs, reshape
from study.models.class_names import read_class_names
from study.models.classifier import Architecture, Classifier


@dataclass(frozen=True)
class Description:
    """What a user says of someone else's model. None leaves it to the file, or to timm."""

    name: str = ""
    weights: str = ""
    weights_key: str | None = None
    classes: Path | None = None
    image_size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None


def foreign_model(given: Description, dataset: Dataset) -> tuple[Classifier, list[str]]:
    """The model, and notes on how its weights were read."""
    net, notes = backbones.from_file(
        given.name, given.weights, True, given.weights_key, given.image_size
    )
    if given.classes:
        classes = read_class_names(given.classes, net.num_classes, dataset.classes)
    elif net.num_classes == len(dataset.classes):
        classes = dataset.classes
    else:
        raise InputError(
            f"{given.weights} has {net.num_classes} classes, but {dataset.settings.source} has "
            f"{len(dataset.classes)}. Pass --classes FILE, with the class of each logit on a line."
        )
    architecture = _fit_size(net, given, usual_side(dataset.sizes))
    mean, std = given.mean or net.pretrained_cfg["mean"], given.std or net.pretrained_cfg["std"]
    model = Classifier(net, architecture, classes, list(mean), list(std)).eval()
    check_runs(model)
    return model, notes


def _fit_size(net: backbones.Net, given: Description, usual_size: int) -> Architecture:
    """Choose the image size, and change the network to it where its weights leave it open."""
    own_size, wanted = net.pretrained_cfg["input_size"][-1], given.image_size
    usual_size = min(usual_size, own_size)
    if not backbones.is_vit(net):
        is_fixed = net.pretrained_cfg.get("fixed_input_size")
        architecture = Architecture(given.name, wanted or (own_size if is_fixed else usual_size))
        reshape(net, architecture)
        return architecture

    size, patch = net.patch_embed.img_size[0], net.patch_embed.patch_size[0]
    if net.pos_embed is None:
        if wanted and wanted % patch:
            raise InputError(f"--image-size: {wanted} is not a multiple of the patch, {patch}.")
        if size != own_size:  # It has another patch than timm's, so timm's size says nothing.
            size = max(1, round(max(SMALLEST_IMAGE, usual_size) / patch)) * patch
        size = wanted or size
        net.set_input_size(img_size=(size, size))
    elif wanted not in (None, size):
        raise InputError(
            f"--image-size: {wanted} does not fit {given.weights}, whose position table is for "
            f"{size} pixels."
        )
    return Architecture(given.name, size, patch, len(net.blocks))
