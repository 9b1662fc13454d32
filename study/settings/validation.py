"""Turns pydantic's findings into messages that quote the key and the value."""

import reprlib
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from study.errors import InputError, nearest, redact
from study.settings.declaration import Section
from study.settings.schema import FIELDS, SECTIONS, Settings, nest

S = TypeVar("S", bound=Section)

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 120


def quote(value: Any) -> str:
    return _BRIEF.repr(redact(value) if isinstance(value, str) else value)


def check_known(key: str) -> None:
    if key in FIELDS:
        return
    section, _, leaf = key.rpartition(".")
    siblings = [known for known in FIELDS if known.rpartition(".")[0] == section]
    elsewhere = [known for known in FIELDS if known.endswith(f".{leaf}")]
    if elsewhere:
        hint = f" Did you mean {' or '.join(elsewhere)}?"
    else:
        hint = nearest(key, siblings) or nearest(key, [*FIELDS, *SECTIONS])
    raise InputError(f"{key}: no such setting.{hint or ' --help lists them all.'}")


def validate(flat: dict[str, Any]) -> Settings:
    return validate_section(Settings, nest(flat))


def validate_section(kind: type[S], values: dict[str, Any]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(map(_describe, error.errors()))) from None


def validate_as(kind: Any, key: str, value: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        finding = error.errors()[0]
        where = ": ".join([key, *map(str, finding["loc"])]) if is_dataclass(kind) else key
        raise InputError(_describe({**finding, "loc": (where,)})) from None


def _describe(finding: Mapping[str, Any]) -> str:
    key = ".".join(map(str, finding["loc"]))
    rule = finding["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if finding["type"] == "missing":
        return f"{key}: missing, and it is required."
    if not key or key in SECTIONS:
        return rule  # A rule over several settings names them itself.
    if isinstance(finding["input"], list) and key.startswith(("train.", "model.")):
        rule = "must be one value. To search, write {choices: [A, B]} or {low: A, high: B}"
    if finding["type"] == "list_type":
        rule = "must be a list, such as [A, B]"
    return f"{key}: {quote(finding['input'])} {rule}."
