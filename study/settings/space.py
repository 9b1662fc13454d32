"""A space: settings, some of which are ranges to search."""

import itertools
import math
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from study.errors import InputError, nearest
from study.settings.ranges import Range, read_range, written_values
from study.settings.schema import DECLARED, Settings, flatten, nest
from study.settings.sections.model import ModelSettings
from study.settings.validation import check_known, quote, validate, validate_as

Point = dict[str, Any]
"""Values for a space's ranges, by dotted key."""

MAX_MODELS, MAX_ARMS = 256, 64


def label(key: str) -> str:
    """A searched setting's name in tables: its last part, where that is unambiguous."""
    return key if key in ("train.epochs", "model.name") else key.rpartition(".")[2]


@dataclass(frozen=True)
class Space:
    base: Settings
    """The settings with every range at its first value."""
    fixed: dict[str, Any]
    ranges: dict[str, Range]
    arms: dict[str, "Space"] = field(default_factory=dict)
    """This space under each arm's overrides. The first is the base of the comparison."""

    @classmethod
    def from_flat(cls, flat: dict[str, Any]) -> "Space":
        shared = {key: value for key, value in flat.items() if key != "arms"}
        overrides = flat.get("arms") or ({"base": {}} if flat.get("seeds") else {})
        if not overrides:
            return cls._without_arms(shared)
        if len(overrides) > MAX_ARMS:
            raise InputError(f"arms: there are {len(overrides)}. The limit is {MAX_ARMS}.")
        # A start may name a setting that only some arms search.
        space = cls._without_arms(shared | {"search.start": []})
        starts = validate_as(list[dict[str, Any]], "search.start", flat.get("search.start", []))
        arms = {name: cls._arm(name, shared, own, starts) for name, own in overrides.items()}
        for start in starts:
            if not any(start in arm.base.search.start for arm in arms.values()):
                raise InputError(f"search.start: no arm searches all of {quote(start)}.")
        resolved = {name: {key: arms[name].flat()[key] for key in overrides[name]} for name in arms}
        seeds = space.base.seeds or [(space.base.seed + step) % 2**32 for step in (1, 2, 3)]
        changes = {"arms": resolved, "seeds": seeds, "search.start": starts}
        return replace(space, base=validate(flatten(space.base.model_dump()) | changes), arms=arms)

    @classmethod
    def _arm(
        cls, name: str, shared: dict[str, Any], own: dict[str, Any], starts: list[Point]
    ) -> "Space":
        try:
            for key in own:
                check_known(key)
                if not key.startswith(("train.", "model.")):
                    raise InputError(f"{key}: an arm may change only train and model.")
            flat: dict[str, Any] = shared | own | {"seeds": []}
            searched = {n for k, v in flat.items() if isinstance(v, dict) for n in (k, label(k))}
            own_starts = [start for start in starts if start.keys() <= searched]
            return cls._without_arms(flat | {"search.start": own_starts})
        except InputError as error:
            raise InputError(f"arms: {quote(name)}: {error}") from None

    @classmethod
    def _without_arms(cls, flat: dict[str, Any]) -> "Space":
        for key in flat:
            check_known(key)
        written = {key: value for key, value in flat.items() if isinstance(value, dict)}
        for key in written:
            if not key.startswith(("train.", "model.")):
                raise InputError(
                    f"{key}: {quote(written[key])} must be one value, the same for all trials. "
                    "Only settings under train and model can be searched."
                )
        first = flat | {key: written_values(key, value)[0] for key, value in written.items()}
        base = validate(first)

        def read(key: str, value: Any) -> Any:
            return validate(first | {key: value}).flat()[key]

        ranges = {key: read_range(key, value, partial(read, key)) for key, value in written.items()}
        space = cls(base, {k: v for k, v in base.flat().items() if k not in ranges}, ranges)
        space.models()
        space.starts()
        return space

    @property
    def variants(self) -> dict[str, "Space"]:
        """What is searched, by arm. A space with no arms is one, named by the empty string."""
        return self.arms or {"": self}

    @property
    def varied(self) -> list[str]:
        """The keys of the settings that can differ from trial to trial."""
        overridden = (key for overrides in self.base.arms.values() for key in overrides)
        return list(dict.fromkeys([*self.ranges, *overridden]))

    def at(self, point: Point) -> Settings:
        return validate(self.base.flat() | point)

    def costliest(self) -> Settings:
        """The settings at which a trial is slowest and largest."""
        return self.at(
            {
                key: pick(options.extremes)
                for key, options in self.ranges.items()
                if (pick := DECLARED[key].costliest) and None not in options.extremes
            }
        )

    def models(self) -> list[ModelSettings]:
        """Every combination of the model's choices and extremes, so all are checked up front."""
        if self.arms:
            return list(dict.fromkeys(m for arm in self.arms.values() for m in arm.models()))
        options = {k: r.extremes for k, r in self.ranges.items() if k.startswith("model.")}
        if (count := math.prod(map(len, options.values()))) > MAX_MODELS:
            raise InputError(f"model: its choices make {count} models. The limit is {MAX_MODELS}.")
        return [
            self.at(dict(zip(options, values, strict=True))).model
            for values in itertools.product(*options.values())
        ]

    def starts(self) -> list[Point]:
        keys = {name: key for key in self.ranges for name in (key, label(key))}
        points = []
        for start in self.base.search.start:
            for name in start:
                if name not in keys:
                    raise InputError(
                        f"search.start: {name} is not searched in this space.{nearest(name, keys)}"
                    )
            typed = self.at({keys[name]: value for name, value in start.items()}).flat()
            point = {keys[name]: typed[keys[name]] for name in start}
            for key, value in point.items():
                if value not in self.ranges[key]:
                    raise InputError(
                        f"search.start: {label(key)}: {quote(value)} is outside {key}'s range, "
                        f"{asdict(self.ranges[key])}."
                    )
            points.append(point)
        return points

    def single(self) -> Settings:
        """The one point of a space that has no ranges."""
        if self.base.plan:
            raise InputError(
                "plan: study.train makes no plan. Run study.run with this space, and then "
                "study.train --from its folder."
            )
        if self.arms:
            raise InputError(
                "arms: study.train trains one setting. Compare them with study.run, or drop them "
                "with --set arms=null --set seeds=[]."
            )
        if self.ranges:
            fix = " ".join(f"--set {key}={r.extremes[0]}" for key, r in self.ranges.items())
            raise InputError(
                f"{', '.join(self.ranges)}: still a range, and study.train trains one setting. "
                f"Give each a value, such as {fix}, or search with study.run."
            )
        return self.base

    def flat(self) -> dict[str, Any]:
        return self.base.flat() | {key: asdict(value) for key, value in self.ranges.items()}

    def resolved(self) -> dict[str, Any]:
        """The space with every default filled in. It reads back as the same space."""
        return nest(self.flat())
