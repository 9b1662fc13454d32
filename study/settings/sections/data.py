"""The settings under `data`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from study.settings.declaration import Section, changes_result, compared_by_contents, may_change
from study.settings.values import (
    AnyCase,
    Count,
    FilePath,
    NonNegative,
    Number,
    Seed,
    Text,
    absolute,
    read_name,
)

BUILT_IN_SOURCES = ("digits", "cifar10", "cifar100", "fashion-mnist")
Resize = Literal["whole", "center_crop"]


class DataSettings(Section):
    source: Text = compared_by_contents()
    """`digits`, `cifar10`, `cifar100`, `fashion-mnist`, a folder of images, or a CSV file."""
    root: FilePath | None = compared_by_contents(None)
    """A folder that has the named data set's files. `null`: download them once, to the cache."""
    resize: Annotated[Resize, AnyCase] = changes_result("whole")
    """`whole`, or `center_crop`: the middle 87.5% of the shorter side, as usual for ImageNet."""
    augment: Annotated[Literal["none", "crop", "crop_flip"], AnyCase] = changes_result("none")
    """`none`, `crop` (shifts of up to an eighth of the side) or `crop_flip`."""
    balance: bool = changes_result(False)
    """Draw every class equally often in training, however many images it has."""
    extra: FilePath | None = compared_by_contents(None)
    """More images for training only: a folder of classes, or an `.npz` of images and labels."""
    extra_ratio: Annotated[Number, Field(gt=0, lt=1)] = changes_result(0.5)
    """The share of each batch that comes from `data.extra`."""
    train_limit: Count | None = changes_result(None)
    """Train on a seeded subset that keeps the classes' proportions."""
    val_limit: Count | None = changes_result(None)
    """Likewise for validation."""
    holdout: Annotated[Number, Field(gt=0, lt=0.5)] = changes_result(0.15)
    """The share of the images, up to 5,000, carved out for each missing split."""
    split_seed: Seed = changes_result(0)
    """Seeds the carving and the two limits. It is the same for every trial."""
    memory_mib: NonNegative = may_change(256.0)
    """A split that is larger than this, once decoded and resized, is read batch by batch."""

    @field_validator("source")
    @classmethod
    def _resolve(cls, source: str) -> str:
        return read_name(source) if read_name(source) in BUILT_IN_SOURCES else absolute(source)
