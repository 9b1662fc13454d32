"""The sections together, as the settings of one training run."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from study.settings.declaration import (
    Section,
    changes_result,
    compared_by_contents,
    declaration_of,
    may_change,
)
from study.settings.sections.data import DataSettings
from study.settings.sections.evaluate import EvaluateSettings, Preset
from study.settings.sections.model import ModelSettings
from study.settings.sections.search import SearchSettings
from study.settings.sections.train import TrainSettings
from study.settings.values import (
    ModuleOrFile,
    Seed,
    Text,
    check_radius,
)


class Settings(Section):
    """One point of a space: all that a training run needs."""

    name: Annotated[Text, Field(max_length=200)] = may_change("study")
    """Names the MLflow experiment and the default folder. Defaults to the file's name."""
    seed: Seed = changes_result(0)
    """Seeds the search, the new head, the order of images and the attacks."""
    arms: dict[Annotated[Text, Field(max_length=100)], dict[str, Any]] = compared_by_contents({})
    """Methods to compare, by name, each with its own `train` and `model` settings or ranges."""
    seeds: list[Seed] = may_change([])
    """Each arm's winner is retrained on these. `[]`: the three after `seed`, if there are arms."""
    imports: list[ModuleOrFile] = compared_by_contents([])
    """Your `.py` files or modules that register losses or training attacks."""
    plan: bool = may_change(False)
    """Choose the model, recipe and trials that are not given, so as to fill `search.hours`."""
    data: DataSettings
    model: ModelSettings
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings
    search: SearchSettings = SearchSettings()

    @property
    def train_epsilon(self) -> float:
        return self.evaluate.epsilon if self.train.epsilon is None else self.train.epsilon

    @property
    def retraining_preset(self) -> Preset:
        return self.search.retraining_preset or self.evaluate.preset

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        check_radius("train.epsilon", self.train_epsilon, self.evaluate.norm)
        if self.train.batch_size < self.search.workers_per_trial:
            raise ValueError(
                f"train.batch_size: {self.train.batch_size} leaves some of the "
                f"search.workers_per_trial: {self.search.workers_per_trial} with no image."
            )
        if self.seeds and not 2 <= len(set(self.seeds) - {self.seed}) == len(self.seeds):
            raise ValueError(
                f"seeds: {self.seeds} must be two or more different seeds, without the search's "
                f"own seed: {self.seed}, on which the winners were picked."
            )
        if self.plan and not self.search.hours:
            raise ValueError("plan: true needs search.hours, the time to plan for.")
        return self

    def flat(self) -> dict[str, Any]:
        """The values by their dotted keys."""
        return flatten(self.model_dump()) | {"train.epsilon": self.train_epsilon}


SECTIONS: dict[str, type[Section]] = {
    "data": DataSettings,
    "model": ModelSettings,
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "search": SearchSettings,
}
FIELDS = {key: field for key, field in Settings.model_fields.items() if key not in SECTIONS} | {
    f"{name}.{key}": field
    for name, section in SECTIONS.items()
    for key, field in section.model_fields.items()
}
DECLARED = {key: declaration_of(key, field) for key, field in FIELDS.items()}
SAME_RESULT = [k[6:] for k, d in DECLARED.items() if k.startswith("train.") and d.effect == "none"]


def flatten(nested: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if name in SECTIONS:
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {key: value for key, value in flat.items() if "." not in key}
    for name in SECTIONS:
        prefix = f"{name}."
        nested[name] = {k.removeprefix(prefix): v for k, v in flat.items() if k.startswith(prefix)}
    return nested
