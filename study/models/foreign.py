"""Someone else's timm classifier, from its name and a weights file."""

from dataclasses import dataclass, replace

from study.data.dataset import Dataset
from study.data.images import usual_side
from study.errors import InputError
from study.models import backbones
from study.models.adaptation import check_runs, reshape
from study.models.classifier import Architecture, Classifier


@dataclass(frozen=True)
class Preprocessing:
    """How someone else's model expects its images. None is timm's value for that name."""

    image_size: int | None
    mean: list[float] | None
    std: list[float] | None


def foreign_model(
    name: str, weights: str, dataset: Dataset, preprocessing: Preprocessing
) -> Classifier:
    net = backbones.from_file(name, weights, need_head=True)
    if net.num_classes != len(dataset.classes):
        raise InputError(
            f"{weights} has {net.num_classes} classes, but {dataset.settings.source} has "
            f"{len(dataset.classes)}. Class folders are matched to logits in sorted order."
        )
    config = net.pretrained_cfg
    if backbones.is_vit(net):
        embed = net.patch_embed
        architecture = Architecture(name, embed.img_size[0], embed.patch_size[0], len(net.blocks))
        if preprocessing.image_size not in (None, architecture.image_size):
            raise InputError(
                f"--image-size: {preprocessing.image_size} does not fit {weights}, whose position "
                f"table is for {architecture.image_size} pixels."
            )
    else:
        architecture = Architecture(name, config["input_size"][-1])
        if preprocessing.image_size or not config.get("fixed_input_size"):
            size = preprocessing.image_size or min(
                usual_side(dataset.sizes), architecture.image_size
            )
            architecture = replace(architecture, image_size=size)
        reshape(net, architecture)
    mean, std = preprocessing.mean or config["mean"], preprocessing.std or config["std"]
    model = Classifier(net, architecture, dataset.classes, list(mean), list(std)).eval()
    check_runs(model)
    return model
