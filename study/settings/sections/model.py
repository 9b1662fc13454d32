"""The settings under `model`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from study.settings.declaration import Section, changes_result, compared_by_contents
from study.settings.values import (
    AnyCase,
    Count,
    FilePath,
    Text,
    untiled,
)


class ModelSettings(Section):
    name: Annotated[Text, AnyCase] = changes_result()
    """A timm classifier with a linear head."""
    pretrained: bool = changes_result(True)
    """Start from the Hugging Face hub's weights. `false` starts from random ones."""
    weights: FilePath | None = compared_by_contents(None)
    """Start from this safetensors or PyTorch file instead."""
    image_size: Annotated[Count, Field(ge=5, le=4096)] | None = changes_result(None, costliest=max)
    """The side that images are resized to. `null`: their usual size, at most the model's own."""
    patch_size: Count | None = changes_result(None, costliest=min)
    """A ViT's patch. `null`: 4 for tiny images, up to the model's own for large ones."""
    depth: Count | None = changes_result(None, costliest=max)
    """Keep a ViT's first blocks only. `null` keeps all."""

    @model_validator(mode="after")
    def _patches_tile_the_image(self) -> Self:
        size, patch = self.image_size, self.patch_size
        if size and patch and size % patch:
            raise ValueError(untiled(size, patch))
        return self
