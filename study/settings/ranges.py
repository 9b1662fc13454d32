"""The two kinds of range that can stand in a value's place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from study.errors import InputError
from study.settings.validation import quote, validate_as


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def extremes(self) -> tuple[Any, ...]:
        return self.low, self.high

    def __contains__(self, value: Any) -> bool:
        return value is not None and self.low <= value <= self.high

    def grid(self, points: int) -> list[Any]:
        shares = [index / (points - 1) for index in range(points)]
        if self.log:
            values = [self.low * (self.high / self.low) ** share for share in shares]
        else:
            values = [self.low + (self.high - self.low) * share for share in shares]
        tidy = [round(value) if self.whole else float(f"{value:.12g}") for value in values]
        return sorted({min(max(value, self.low), self.high) for value in tidy})


@dataclass(frozen=True)
class Choices:
    choices: tuple[Any, ...]

    @property
    def extremes(self) -> tuple[Any, ...]:
        return self.choices

    def __contains__(self, value: Any) -> bool:
        return value in self.choices

    def grid(self, points: int) -> list[Any]:
        return list(self.choices)


Range = Interval | Choices


def written_values(key: str, written: dict[Any, Any]) -> list[Any]:
    """A range's ends or choices as they were typed, once its shape is known to be right."""
    for word in written:
        if word not in (words := ("low", "high", "log", "choices")):
            raise InputError(
                f"{key}: {quote(word)} is not one of a range's keys: {', '.join(words)}."
            )
    choices = written.get("choices")
    if set(written) == {"choices"} and isinstance(choices, list) and choices:
        return choices
    if set(written) - {"log"} == {"low", "high"}:
        return [written["low"], written["high"]]
    raise InputError(
        f"{key}: {quote(written)} is not a range. "
        "Write {low: A, high: B}, with log: true if you like, or {choices: [A, B]}."
    )


def read_range(key: str, written: dict[Any, Any], read: Callable[[Any], Any]) -> Range:
    """`read` checks one value against the setting's own rules, and returns it typed."""
    values = [read(value) for value in written_values(key, written)]
    if "choices" in written:
        return Choices(tuple(dict.fromkeys(values)))
    low, high = values
    numeric = all(type(value) in (int, float) for value in values)
    if not numeric or key in ("model.image_size", "model.patch_size"):
        raise InputError(f"{key}: search it with {{choices: [...]}}, not with low and high.")
    log = validate_as(bool, f"{key}.log", written.get("log", False))
    if low > high:
        raise InputError(f"{key}: low ({low:g}) is above high ({high:g}). Swap them.")
    if log and low <= 0:
        raise InputError(f"{key}: a log range cannot start at low: {low:g}. Start above 0.")
    return Interval(low, high, log)
