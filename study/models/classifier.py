"""The model that users get: images in [0, 1] in, logits out."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from study.models.fast import lean_vit


@dataclass(frozen=True)
class Architecture:
    name: str
    image_size: int
    """The side of the images that the model takes, at which ε applies."""
    patch_size: int | None = None
    depth: int | None = None
    resized_to: int | None = None
    """The side that the model resizes them to inside, if its network has another."""

    @property
    def network_size(self) -> int:
        return self.resized_to or self.image_size

    @property
    def tokens(self) -> int | None:
        """Patches in an image, for a ViT."""
        return (self.network_size // self.patch_size) ** 2 if self.patch_size else None


class Classifier(nn.Module):
    """A timm network behind its resizing and normalisation, so that attacks see plain pixels."""

    mean: Tensor
    std: Tensor
    resizing: Tensor | None

    def __init__(
        self,
        net: nn.Module,
        architecture: Architecture,
        classes: list[str],
        mean: list[float],
        std: list[float],
    ) -> None:
        super().__init__()
        self.net = net
        self.architecture = architecture
        self.classes = classes
        self.image_size = architecture.image_size
        self.lean = lean_vit.applies_to(net)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        self.register_buffer("resizing", _resizing(architecture), persistent=False)

    def taking(self, size: int) -> "Classifier":
        """The same network for images of this side, which it resizes inside."""
        inner = self.architecture.network_size
        other = replace(
            self.architecture, image_size=size, resized_to=None if inner == size else inner
        )
        mean, std = (values.flatten().tolist() for values in (self.mean, self.std))
        return Classifier(self.net, other, self.classes, mean, std).train(self.training)

    def preprocess(self, images: Tensor) -> Tensor:
        """The network's input."""
        if self.resizing is not None:
            with torch.autocast(images.device.type, enabled=False):
                images = self.resizing @ images @ self.resizing.T
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        """timm's own forward pass, on which every result is measured."""
        return self.net(self.preprocess(images))

    def features(self, images: Tensor, blocks: lean_vit.Blocks | None = None) -> Tensor:
        """The head's input by the quickest route, in float32."""
        net: lean_vit.VisionTransformer = self.net  # type: ignore[assignment]
        normalised = self.preprocess(images)
        if self.lean:
            return lean_vit.features(net, normalised, blocks)
        return net.forward_head(net.forward_features(normalised), pre_logits=True).float()

    def features_and_logits(
        self, images: Tensor, blocks: lean_vit.Blocks | None = None
    ) -> tuple[Tensor, Tensor]:
        features = self.features(images, blocks)
        with torch.autocast(images.device.type, enabled=False):
            return features, self.head(features)

    @property
    def head(self) -> nn.Linear:
        return self.net.get_classifier()  # type: ignore[operator]


def _resizing(architecture: Architecture) -> Tensor | None:
    """Bicubic resizing of one axis as a matrix.

    Unlike `F.interpolate`, a product has a repeatable gradient on a GPU, and exports exactly.
    """
    if not architecture.resized_to:
        return None
    size = architecture.image_size
    shape = (architecture.resized_to, size)
    return F.interpolate(torch.eye(size)[None, None], shape, mode="bicubic", antialias=True)[0, 0]
