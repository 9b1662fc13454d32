"""The settings under `model`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from study.settings.declaration import Section, changes_result, compared_by_contents
from study.settings.values import AnyCase, Count, FilePath, Text, untiled

Side = Annotated[Count, Field(ge=5, le=4096)]


def _one_complaint(value: Any, read: ValidatorFunctionWrapHandler) -> Any:
    try:
        return read(value)
    except ValidationError:
        raise ValueError("must be a size from 5 to 4096, null or own") from None


InputSize = Annotated[Side | Literal["own"] | None, WrapValidator(_one_complaint)]


class ModelSettings(Section):
    name: Annotated[Text, AnyCase] = changes_result()
    """A timm classifier with a linear head."""
    pretrained: bool = changes_result(True)
    """Start from the Hugging Face hub's weights. `false` starts from random ones."""
    weights: FilePath | None = compared_by_contents(None)
    """Start from this safetensors or PyTorch file instead, or model folder (which sets `name`)."""
    weights_key: Text | None = compared_by_contents(None)
    """Which of that file's sets of weights, such as `state_dict`. `null`: the moving average."""
    keep_head: bool = changes_result(True, older=False)
    """Start each class that a model folder knows by name from its row of that model's head."""
    image_size: Side | None = changes_result(None, costliest=max)
    """The side that images are resized to. `null`: their usual size, at most the model's own."""
    max_image_size: Side | None = changes_result(224, older=None)
    """The most that `image_size: null` picks. `null`: the model's own, which is 518 for DINOv2."""
    input_size: InputSize = changes_result(None, older="own")
    """The side at which ε applies. A model with another `image_size` resizes inside. `null`: if
    trials differ in size, the images' own, at most the largest trial's. `own`: each trial's."""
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
