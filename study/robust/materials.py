"""The images and starting weights of a space, loaded and checked once."""

from dataclasses import dataclass

from study.data.splits import Dataset, Splits
from study.errors import InputError
from study.robust import backbones
from study.robust.adaptation import adapt, check_trainable, choose_architecture
from study.robust.classifier import Architecture, Classifier
from study.settings.schema import ModelSettings, Settings
from study.settings.space import Space

Origin = tuple[str, bool, str | None]


def _origin(model: ModelSettings) -> Origin:
    return model.name, model.pretrained, model.weights


@dataclass(frozen=True)
class Materials:
    classes: list[str]
    usual_size: int
    passed_over: tuple[str, ...]
    backbones: dict[Origin, backbones.Net]
    splits: dict[int, Splits]
    """By image size, since that may be searched."""

    @classmethod
    def gather(cls, space: Space) -> "Materials":
        base, models = space.base, space.models()
        dataset = Dataset(base.data)
        self = cls(dataset.classes, dataset.usual_size, dataset.source.passed_over, {}, {})
        for model in models:
            if _origin(model) not in self.backbones:
                self.backbones[_origin(model)] = (
                    backbones.from_file(model.name, model.weights, need_head=False)
                    if model.weights
                    else backbones.create(model.name, model.pretrained, base.seed)
                )
            check_trainable(self.new_model(base.model_copy(update={"model": model})))
        for size in {self.architecture(model).image_size for model in models}:
            self.splits[size] = dataset.splits(size, base.evaluate.limit, base.seed)
        if (images := len(self.data(base).train)) < base.search.workers_per_trial:
            raise InputError(
                f"search.workers_per_trial: {base.search.workers_per_trial} is more than the "
                f"{images} training images."
            )
        return self

    def architecture(self, model: ModelSettings) -> Architecture:
        return choose_architecture(model, self.backbones[_origin(model)], self.usual_size)

    def new_model(self, settings: Settings) -> Classifier:
        backbone = self.backbones[_origin(settings.model)]
        return adapt(backbone, self.architecture(settings.model), self.classes, settings.seed)

    def data(self, settings: Settings) -> Splits:
        return self.splits[self.architecture(settings.model).image_size]
