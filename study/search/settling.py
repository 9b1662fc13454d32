"""Finds the settings that plainly do not matter, so that TPE varies only the others."""

import math
from collections.abc import Sequence
from typing import Any

from study.settings.ranges import Choices, Range
from study.settings.space import Point, Space
from study.store.trials import Trial, merit

FEWEST_TRIALS = 12
AS_GOOD = 0.01
PARTS = 3


def settled(space: Space, trials: Sequence[Trial]) -> Point:
    """The best trial's value of each setting that is as good in every part of its range.

    A trial that beats those by more than a point opens the setting again.
    """
    search = space.base.search
    scored = [
        (merit(trial.best, search.min_clean), trial.point)
        for trial in trials
        if trial.state in ("complete", "pruned")
        and all(trial.point[key] in options for key, options in space.ranges.items())
    ]
    if search.sampler != "tpe" or len(scored) < FEWEST_TRIALS:
        return {}
    top, best = max(scored, key=lambda pair: pair[0])
    good = [point for score, point in scored if score >= top - AS_GOOD]
    flat = {
        key: best[key]
        for key, options in space.ranges.items()
        if _covers(options, [point[key] for point in good])
    }
    # If nothing seems to matter, the good region may not have been found yet.
    return flat if len(flat) < len(space.ranges) else {}


def _covers(options: Range, values: list[Any]) -> bool:
    if isinstance(options, Choices):
        return set(values) == set(options.choices)
    scale = math.log if options.log else float
    low, width = scale(options.low), scale(options.high) - scale(options.low)
    parts = {min(PARTS - 1, int(PARTS * (scale(v) - low) / width)) for v in values if width}
    return len(parts) == PARTS
