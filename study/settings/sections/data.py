"""The settings under `data`."""

from pathlib import Path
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
    Whole,
    absolute,
    read_name,
)

BUILT_IN_SOURCES = ("digits", "cifar10", "cifar100", "fashion-mnist")
Resize = Literal["whole", "center_crop"]
Augment = Literal["none", "shift", "shift_flip", "crop", "crop_flip", "resized_crop_flip"]


def is_parquet(path: Path) -> bool:
    """Also by its first bytes, since Hugging Face's cache links to files that are named by hash."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"


class DataSettings(Section):
    source: Text = compared_by_contents()
    """`digits`, `cifar10`, `cifar100`, `fashion-mnist`, a folder of images, a CSV file, Parquet."""
    root: FilePath | None = compared_by_contents(None)
    """Has a named data set's files, or a CSV file's images. `null`: find or fetch them."""
    path_column: Text | None = compared_by_contents(None)
    """A CSV or Parquet file's column of images. `null`: find it by its name."""
    label_column: Text | None = compared_by_contents(None)
    """Likewise for the classes."""
    group_column: Text | None = compared_by_contents(None)
    """Likewise for the groups, such as patients, that each stay in one split."""
    split_column: Text | None = compared_by_contents(None)
    """Likewise for the splits."""
    layout: Annotated[Literal["inferred", "literal"], AnyCase] = changes_result(
        "inferred", older="literal"
    )
    """`literal` follows every link, takes any folder for a class, and guesses no split column."""
    skip_masks: bool = changes_result(True, older=False)
    """Pass over files that are named as another's mask, such as `1_mask.png` beside `1.png`."""
    bit_depth: Annotated[Whole, Field(ge=8, le=16)] | None = changes_result(None, older=16)
    """Scales 16-bit files. `null`: the least of 8, 10, 12, 14 and 16 that holds all values."""
    copies: Annotated[Literal["near", "exact", "test_only"], AnyCase] = changes_result(
        "near", older="test_only"
    )
    """Which images count as one: `near` copies, `exact` ones, or near ones in `test_only`."""
    resize: Annotated[Resize, AnyCase] = changes_result("whole")
    """`whole`, or `center_crop`: the middle 87.5% of the shorter side, as usual for ImageNet."""
    augment: Annotated[Augment, AnyCase] = changes_result("none")
    """`none`, `shift`, `crop` (larger shifts), `shift_flip`, `crop_flip`, `resized_crop_flip`."""
    balance: bool = changes_result(False)
    """Draw every class equally often in training, however many images it has."""
    extra: FilePath | None = compared_by_contents(None)
    """More images for training only: a folder of classes, Parquet, or an `.npz`."""
    extra_ratio: Annotated[Number, Field(gt=0, lt=1)] = changes_result(0.5)
    """The share of each batch that comes from `data.extra`."""
    train_limit: Count | None = changes_result(None)
    """Train on a seeded subset that keeps the classes' proportions."""
    val_limit: Count | None = changes_result(None)
    """Likewise for validation."""
    train_on_validation: bool = changes_result(False, older=False)
    """For `study.train`: also train on the validation images, which are then not held out."""
    holdout: Annotated[Number, Field(gt=0, lt=0.5)] = changes_result(0.15)
    """The share of the images, up to 5,000, carved out for each missing split."""
    val_holdout: Annotated[Number, Field(gt=0, lt=0.5)] | None = changes_result(None, older=None)
    """Another share for validation alone, which leaves the test images as they are."""
    split_seed: Seed = changes_result(0)
    """Seeds the carving and the two limits. It is the same for every trial."""
    memory_mib: NonNegative = may_change(256.0)
    """A split that is larger than this, once decoded and resized, is read batch by batch."""

    @field_validator("source")
    @classmethod
    def _resolve(cls, source: str) -> str:
        return read_name(source) if read_name(source) in BUILT_IN_SOURCES else absolute(source)
