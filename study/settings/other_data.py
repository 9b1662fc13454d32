"""A saved model's data settings, applied to other images than its own."""

from typing import Any

from study.settings.schema import DECLARED
from study.settings.values import absolute


def for_source(recorded: dict[str, Any], source: str | None) -> dict[str, Any]:
    """An earlier release's way of reading files is kept only for the model's own data."""
    if not source or recorded.get("source") in (source, absolute(source)):
        return recorded
    older = {key.removeprefix("data."): each.older for key, each in DECLARED.items()}
    return {key: value for key, value in recorded.items() if value != older.get(key, ...)}
