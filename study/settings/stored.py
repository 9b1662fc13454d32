"""Settings that an earlier launch, or an earlier release, wrote to disk."""

from typing import Any

from study.settings.declaration import UNSET
from study.settings.schema import DECLARED, flatten


def as_they_ran(stored: dict[str, Any]) -> dict[str, Any]:
    """A study's or a model's nested settings by dotted key, with those added since filled in."""
    older = {key: each.older for key, each in DECLARED.items() if each.older is not UNSET}
    return older | flatten(stored)
