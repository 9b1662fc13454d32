"""How a setting says what it means for a stored study. Every setting is made by one of these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

UNSET: Any = ...


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


@dataclass(frozen=True)
class Declaration:
    effect: Literal["result", "contents", "none"]
    older: Any = UNSET
    """The value under which studies and models ran before this setting existed."""
    ordinary: Any = UNSET
    """Its value for the ordinary model, which has no attack and no penalty."""
    costliest: Callable[..., Any] | None = None
    """`max` or `min`: picks the end of its range at which a trial is slowest or largest."""


def changes_result(
    default: Any = UNSET,
    *,
    older: Any = UNSET,
    ordinary: Any = UNSET,
    costliest: Callable[..., Any] | None = None,
) -> Any:
    """A study keeps its value for good. One that is added after a release must give `older`."""
    return _field(default, Declaration("result", older, ordinary, costliest))


def compared_by_contents(default: Any = UNSET) -> Any:
    """It may change between launches, for as long as what it names stays the same."""
    return _field(default, Declaration("contents"))


def may_change(default: Any = UNSET, *, older: Any = UNSET, ordinary: Any = UNSET) -> Any:
    """No finished trial's score depends on it, so it may change between launches.

    When its default changes, `older` gives the former one.
    """
    return _field(default, Declaration("none", older, ordinary))


def _field(default: Any, declaration: Declaration) -> FieldInfo:
    field: Any = Field(default)
    field.metadata.append(declaration)
    return field


def declaration_of(key: str, field: FieldInfo) -> Declaration:
    for entry in field.metadata:
        if isinstance(entry, Declaration):
            return entry
    raise TypeError(f"{key} must be made by changes_result, compared_by_contents or may_change.")
