"""Finds the ranges that the best trials press against, and proposes wider ones."""

import math
from typing import Any, NamedTuple

from study.errors import InputError
from study.results.wording import brief
from study.settings.ranges import Choices, Interval, Range
from study.settings.space import Space, label
from study.store.trials import Trial

EDGE_SHARE, NEAR_SHARE, LEADERS = 0.05, 0.25, 4


class Widening(NamedTuple):
    key: str
    reason: str
    part: str
    """`low`, `high` or `choices`."""
    value: Any


def widenings(space: Space, ranked: list[Trial]) -> list[Widening]:
    """`ranked` are one arm's scored trials, the best first."""
    found = (_widening(key, options, ranked) for key, options in space.ranges.items())
    return [each for each in found if each and _is_allowed(space, each)]


def _widening(key: str, options: Range, ranked: list[Trial]) -> Widening | None:
    if isinstance(options, Choices):
        numbers = [choice for choice in options.choices if type(choice) in (int, float)]
        if len(numbers) < max(3, len(options.choices)):
            return None  # Of two choices, either is at an edge.
        span = Interval(min(numbers), max(numbers), log=min(numbers) > 0)
    else:
        span = options
    values = [trial.point[key] for trial in ranked[:LEADERS]]
    if span.low == span.high or not all(value in span for value in values):
        return None
    for part, end, other in (("low", span.low, span.high), ("high", span.high, span.low)):
        distances = [_share(span, end, value) for value in values]
        if not end:
            continue  # No setting goes below 0.
        if distances[0] <= EDGE_SHARE:
            reason = f"The best {label(key)}, {brief(values[0])}, is at the edge of its range"
        elif len(ranked) >= 2 * LEADERS and max(distances) <= NEAR_SHARE:
            reason = f"The {LEADERS} best trials all have {label(key)} near the edge of its range"
        else:
            continue
        reason += f", which ends at {brief(end)}. A {part}er one may be better."
        # Half as wide again, on the range's own scale.
        beyond = end * (end / other) ** 0.5 if span.log else max(0, end + (end - other) / 2)
        whole = math.floor(beyond) if part == "low" else math.ceil(beyond)
        beyond = whole if span.whole else float(f"{beyond:.3g}")
        if isinstance(options, Choices):
            return Widening(key, reason, "choices", [*options.choices, beyond])
        return Widening(key, reason, part, beyond)
    return None


def _share(span: Interval, end: float, value: float) -> float:
    """How far the value is from that end, as a share of the range."""
    scale = math.log if span.log else float
    return abs(scale(value) - scale(end)) / (scale(span.high) - scale(span.low))


def _is_allowed(space: Space, wider: Widening) -> bool:
    """A range may already end where the setting's own limits do."""
    try:
        space.at({wider.key: wider.value[-1] if wider.part == "choices" else wider.value})
    except InputError:
        return False
    return True
