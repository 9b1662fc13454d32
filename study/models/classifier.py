"""The model that users get: images in [0, 1] in, logits out."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from study.models.fast import lean_vit


@dataclass(frozen=True)
class Architecture:
    name: str
    image_size: int
    patch_size: int | None = None
    depth: int | None = None

    @property
    def tokens(self) -> int | None:
        """Patches in an image, for a ViT."""
        return (self.image_size // self.patch_size) ** 2 if self.patch_size else None


class Classifier(nn.Module):
    """A timm network behind its normalisation, so that attacks see plain pixels."""

    mean: Tensor
    std: Tensor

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

    def forward(self, images: Tensor) -> Tensor:
        """timm's own forward pass: the judge of every result."""
        return self.net((images - self.mean) / self.std)

    def features_and_logits(
        self, images: Tensor, blocks: lean_vit.Blocks | None = None
    ) -> tuple[Tensor, Tensor]:
        """The head's input and output by the quickest route, both in float32."""
        net: lean_vit.VisionTransformer = self.net  # type: ignore[assignment]
        normalised = (images - self.mean) / self.std
        if self.lean:
            features = lean_vit.features(net, normalised, blocks)
        else:
            features = net.forward_head(net.forward_features(normalised), pre_logits=True).float()
        with torch.autocast(images.device.type, enabled=False):
            return features, self.head(features)

    @property
    def head(self) -> nn.Linear:
        return self.net.get_classifier()  # type: ignore[operator]
