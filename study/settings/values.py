"""Values as people type them: 1e-4, 8/255, TRADES."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from study.errors import InputError

# No two images of up to 4096×4096 are this far apart under L2, and float32 overflows far beyond.
LARGEST_RADIUS = 10_000


def read_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if not isinstance(value, str):
        return value
    top, slash, bottom = value.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise ValueError("must be a number, such as 0.03, 1e-4 or 8/255") from None


def read_name(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def absolute(path: str) -> str:
    """Workers have another working folder, so a path is resolved once, when it is read."""
    return str(Path(os.path.expanduser(path)).resolve())  # noqa: PTH111 (it never raises)


def check_radius(key: str, radius: float, norm: str) -> None:
    if radius > LARGEST_RADIUS:
        raise InputError(f"{key}: {radius:g} is too large, since pixels run from 0 to 1.")
    if norm == "linf" and radius >= 1:
        raise InputError(
            f"{key}: {radius:g} is too large for L∞, since pixels run from 0 to 1. "
            f"Did you mean {radius:g}/255?"
        )


Number = Annotated[float, BeforeValidator(read_number), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Whole = Annotated[int, BeforeValidator(read_number)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(min_length=1)]
FilePath = Annotated[Text, AfterValidator(absolute)]
ModuleOrFile = Annotated[Text, AfterValidator(lambda m: absolute(m) if m.endswith(".py") else m)]
AnyCase = BeforeValidator(read_name)


def untiled(size: int, patch: int) -> str:
    return (
        f"model.image_size: {size} is not a multiple of model.patch_size: {patch}. Set "
        f"model.image_size to {max(1, round(size / patch)) * patch}, or a patch that divides it."
    )
