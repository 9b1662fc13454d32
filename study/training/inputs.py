"""The images and starting weights of a space, loaded and checked once."""

from dataclasses import dataclass

from study.data.dataset import Dataset
from study.data.images import usual_side
from study.data.splits import Splits
from study.errors import InputError
from study.models import backbones
from study.models.adaptation import (
    adapt,
    check_trainable,
    checkpoint_activations,
    choose_architecture,
)
from study.models.classifier import Architecture, Classifier
from study.settings.schema import Settings
from study.settings.sections.model import ModelSettings
from study.settings.space import Space
from study.training.distributed import WorkerGroup
from study.training.trainer import Trainer

Origin = tuple[str, bool, str | None]


def _origin(model: ModelSettings) -> Origin:
    return model.name, model.pretrained, model.weights


@dataclass(frozen=True)
class Inputs:
    classes: list[str]
    sizes: list[tuple[int, int]]
    """The width and height of a sample of the images."""
    passed_over: tuple[str, ...]
    source_note: str
    seed: int
    backbones: dict[Origin, backbones.Net]
    splits: dict[int, Splits]
    """By image size, since that may be searched."""

    @classmethod
    def gather(cls, space: Space) -> "Inputs":
        base, models = space.base, space.models()
        dataset = Dataset(base.data)
        found = (dataset.classes, dataset.sizes, dataset.source.passed_over, dataset.source.note)
        self = cls(*found, base.seed, {}, {})
        for model in models:
            if _origin(model) not in self.backbones:
                self.backbones[_origin(model)] = (
                    backbones.from_file(model.name, model.weights, need_head=False)
                    if model.weights
                    else backbones.create(model.name, model.pretrained, base.seed)
                )
            check_trainable(trial := self.new_model(base.model_copy(update={"model": model})))
            if base.train.checkpoint_activations:
                checkpoint_activations(trial)
        for size in {self.architecture(model).image_size for model in models}:
            self.splits[size] = dataset.splits(size, base.evaluate.limit, base.seed)
        images = min(len(splits.train) for splits in self.splits.values())
        if images < base.search.workers_per_trial:
            raise InputError(
                f"search.workers_per_trial: {base.search.workers_per_trial} is more than the "
                f"{images} training images."
            )
        return self

    def architecture(self, model: ModelSettings) -> Architecture:
        return choose_architecture(model, self.backbones[_origin(model)], usual_side(self.sizes))

    def new_model(self, settings: Settings) -> Classifier:
        model, backbone = settings.model, self.backbones[_origin(settings.model)]
        if settings.seed != self.seed and not (model.pretrained or model.weights):
            backbone = backbones.create(model.name, seed=settings.seed)
        return adapt(backbone, self.architecture(settings.model), self.classes, settings.seed)

    def new_trainer(self, settings: Settings, group: WorkerGroup) -> Trainer:
        return Trainer(self.new_model(settings), self.data(settings), settings, group)

    def data(self, settings: Settings) -> Splits:
        return self.splits[self.architecture(settings.model).image_size]
