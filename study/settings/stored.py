"""Settings that an earlier launch, or an earlier release, wrote to disk."""

import json
from typing import Any

from study.settings.declaration import UNSET
from study.settings.schema import DECLARED, flatten
from study.settings.space import Space


def as_they_ran(stored: dict[str, Any]) -> dict[str, Any]:
    """A study's or a model's nested settings by dotted key, with those added since filled in."""
    older = {key: each.older for key, each in DECLARED.items() if each.older is not UNSET}
    return older | flatten(stored)


def training_settings(flat: dict[str, Any]) -> dict[str, Any]:
    """Those that one training run's result depends on.

    A setting at its `older` value is left out, so adding one changes no stored run's key.
    """
    return {
        key: value
        for key, value in flat.items()
        if value != DECLARED[key].older
        # Of the search's settings, it alone reaches a trial: it picks the best epoch.
        and (key == "search.min_clean" if key.startswith("search.") else _changes_result(key))
    }


def changes_between(before: Space, now: Space) -> dict[str, str]:
    """By key, what keeps trials of the two spaces from being compared."""
    old, new = _comparable(before), _comparable(now)
    return dict(zip(_differing(old, new), differences(old, new), strict=True))


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{key}: was {str(before.get(key))[:80]}, is now {str(now.get(key))[:80]}"
        for key in _differing(before, now)
    ]


def _differing(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [key for key in before | now if before.get(key) != now.get(key)]


def _changes_result(key: str) -> bool:
    return DECLARED[key].effect == "result"


def _comparable(space: Space) -> dict[str, Any]:
    values = {
        key: "a range" if key in space.ranges and key.startswith("train.") else value
        for key, value in space.flat().items()
        if _changes_result(key)
    }
    for name, arm in space.arms.items():
        own = _comparable(arm).items()
        values |= {f"arms.{name}.{k}": v for k, v in own if k in values and values[k] != v}
    return json.loads(json.dumps(values | {"arms": list(space.arms)}))
