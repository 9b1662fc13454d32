"""The settings under `evaluate`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from study.settings.declaration import Section, changes_result, may_change
from study.settings.values import (
    AnyCase,
    Count,
    Positive,
    Whole,
    check_radius,
)

Norm = Literal["linf", "l2"]
Preset = Literal["standard", "fast", "apgd"]


class EvaluateSettings(Section):
    norm: Annotated[Norm, AnyCase] = changes_result("linf")
    """`linf` or `l2`, for training and scoring alike."""
    epsilon: Positive = changes_result()
    """The one radius at which all trials are compared."""
    limit: Count | None = may_change(None)
    """Score the winner on a seeded sample of this many test images. `null` is all."""
    preset: Annotated[Preset, AnyCase] = may_change("standard")
    """`standard` (AutoAttack and `fast`), `fast` alone, or `apgd` (AutoAttack's first two)."""
    curve: list[Positive] = may_change([])
    """More radii at which to score the winner, for a robustness curve."""
    batch_size: Count | None = may_change(None)
    """Images that a worker attacks at once, also in validation. `null`: by size and free memory."""
    ordinary: bool = may_change(True)
    """Also train and score a model with no attack or penalty, to show what robustness cost."""
    layer_trh: Annotated[Whole, Field(ge=0)] = may_change(0)
    """Random probes with which to estimate each layer's TrH during training. 0 is off."""
    show_images: bool = may_change(False)
    """Put adversarial examples of your own images in the report, which may get shared."""

    @model_validator(mode="after")
    def _radii_are_in_pixel_units(self) -> Self:
        check_radius("evaluate.epsilon", self.epsilon, self.norm)
        check_radius("evaluate.curve", max(self.curve, default=0), self.norm)
        return self
