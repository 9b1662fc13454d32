"""What `study.evaluate` and `study.compare` are asked for. A model folder fills in the rest."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from study.errors import InputError
from study.settings.other_data import for_source
from study.settings.reader import check_source
from study.settings.sections.data import DataSettings
from study.settings.sections.evaluate import EvaluateSettings, Norm, Preset
from study.settings.validation import check_known, validate_as, validate_section
from study.settings.values import AnyCase, Count, Positive, Seed, check_radius

if TYPE_CHECKING:
    from study.evaluation.workers import OpenWorkers


def add_scoring_options(parser: argparse.ArgumentParser, usual_preset: str = "standard") -> None:
    add = parser.add_argument
    add("--data", metavar="SOURCE", help="a folder, file or name (default: the model folder's)")
    add("--data-root", metavar="DIR", help="a folder that has the named data set's files")
    add(
        "--set",
        action="append",
        default=[],
        metavar="data.KEY=VALUE",
        help="a setting of how the data is read, such as a label file's columns",
    )
    add(
        "--epsilon",
        metavar="E",
        nargs="+",
        action="extend",
        help="the radius, such as 8/255 (default: the model folder's). Several give a curve, and "
        "the headline is the model folder's radius if it is among them, or else the largest",
    )
    add("--norm", help="linf or l2 (default: the model folder's, or linf)")
    add("--preset", help=f"standard, or the cheaper fast or apgd (default: {usual_preset})")
    add("--limit", metavar="N", help="a seeded sample that keeps the classes' proportions")
    add("--seed", help="seeds the sample and the attacks (default: the model folder's, or 0)")
    add("--batch-size", metavar="N", help="images that a worker attacks at once")
    add("--workers", metavar="N", help="default: one for each core or GPU")


def checked(options: Any, kinds: dict[str, Any]) -> None:
    """Converts the options of these names in place, or says which one is wrong."""
    for name, kind in kinds.items():
        if (value := getattr(options, name)) is not None:
            setattr(options, name, validate_as(kind, f"--{name.replace('_', '-')}", value))


@dataclass
class ScoringOptions:
    data: str | None = None
    data_root: str | None = None
    set: Sequence[str] = ()
    epsilon: list[float] | None = None
    norm: str | None = None
    preset: str | None = None
    limit: int | None = None
    seed: int | None = None
    batch_size: int | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        kinds = {
            "epsilon": list[Positive],
            "seed": Seed,
            "norm": Annotated[Norm, AnyCase],
            "preset": Annotated[Preset, AnyCase],
        }
        checked(self, kinds | dict.fromkeys(("limit", "batch_size", "workers"), Count))

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "ScoringOptions":
        return cls(**{field.name: getattr(arguments, field.name) for field in fields(cls)})

    def data_settings(self, recorded: dict[str, Any], resize: str | None = None) -> DataSettings:
        given = {
            "source": self.data,
            "root": self.data_root and str(self.data_root),
            "resize": resize,
        }
        for override in self.set:
            key, _, value = override.partition("=")
            if not (key.startswith("data.") and value):
                raise InputError(
                    f"--set {key}: expected data.KEY=VALUE. Other settings have options."
                )
            check_known(key)
            given[key.removeprefix("data.")] = value
        values = for_source(recorded, self.data)
        values = values | {k: None if v == "null" else v for k, v in given.items() if v}
        if "source" not in values:
            raise InputError(
                "--data is needed for a model that has no folder, such as --data digits."
            )
        settings = validate_section(DataSettings, values)
        check_source(settings)
        return settings

    def threat(self, recorded: dict[str, Any]) -> EvaluateSettings:
        norm = self.norm or recorded.get("norm", "linf")
        own_radius = recorded.get("epsilon") if norm == recorded.get("norm") else None
        radii: list[Any] = self.epsilon or [own_radius]
        if radii == [None]:
            raise InputError(
                f"--epsilon is needed: the model records no radius for the {norm} norm."
            )
        check_radius("--epsilon", max(radii), norm)
        values = {
            "norm": norm,
            "epsilon": own_radius if own_radius in radii else max(radii),
            "curve": self.epsilon or [],
            "preset": self.preset or "standard",
            "limit": self.limit,
            "batch_size": self.batch_size,
        }
        return validate_section(EvaluateSettings, values)

    def attackers(self) -> "OpenWorkers":
        """This machine's cores or GPUs, or the Ray cluster in RAY_ADDRESS."""
        # These bring in torch and Ray, which bad options need not wait for.
        from study.cluster import address
        from study.evaluation.workers import local_workers
        from study.results.console import say

        if not address():
            return partial(local_workers, count=self.workers)
        from study.pipeline.attack_workers import cluster_workers

        return partial(cluster_workers, count=self.workers, say=say)
