"""The images and starting weights of a space, loaded and checked once."""

import operator
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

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
    take_rows,
)
from study.models.backbones import Net
from study.models.classifier import Architecture, Classifier
from study.models.folder import folder_of, load_model, read_seen
from study.settings.schema import Settings
from study.settings.sections.model import ModelSettings
from study.settings.space import Space
from study.training.distributed import WorkerGroup
from study.training.trainer import Trainer

Origin = tuple[str, bool, tuple[str, str | None, bool] | None]
"""A network's name, whether it is pretrained, and how its weights are read from disk."""


def _origin(model: ModelSettings) -> Origin:
    weights = (model.weights, model.weights_key, model.keep_head) if model.weights else None
    return model.name, model.pretrained, weights


@dataclass
class Inputs:
    classes: list[str]
    sizes: list[tuple[int, int]]
    """The width and height of a sample of the images."""
    seed: int
    backbones: dict[Origin, Net]
    splits: dict[int, Splits]
    """By image size. There are several only under `model.input_size: own`."""
    parents: dict[Origin, Classifier] = field(default_factory=dict)
    """The saved models among the starting weights."""
    weights_notes: list[str] = field(default_factory=list)
    """How the files of starting weights were read."""
    input_size: int | None = None
    """The side of the images that every trial takes, or None if each takes its own."""

    @classmethod
    def gather(cls, space: Space) -> "Inputs":
        base, models = space.base, space.models()
        dataset = Dataset(base.data)
        self = cls(dataset.classes, dataset.sizes, base.seed, {}, {})
        for model in models:
            if _origin(model) not in self.backbones:
                self.backbones[_origin(model)] = self._starting_network(model)
        self.input_size = self._common_size(models)
        for model in models:
            check_trainable(trial := self.new_model(base.model_copy(update={"model": model})))
            if base.train.checkpoint_activations:
                checkpoint_activations(trial)
        folders = dict.fromkeys(folder_of(model.weights) for model in models if model.weights)
        seen = [read_seen(folder, base.data.source) for folder in folders if folder]
        inherited = reduce(operator.or_, seen) if seen else None
        for size in {self.architecture(model).image_size for model in models}:
            self.splits[size] = dataset.splits(size, base.evaluate.limit, base.seed, inherited)
        images = min(len(splits.train) for splits in self.splits.values())
        if images < base.search.workers_per_trial:
            raise InputError(
                f"search.workers_per_trial: {base.search.workers_per_trial} is more than the "
                f"{images} training images."
            )
        return self

    def _starting_network(self, model: ModelSettings) -> Net:
        if not model.weights:
            return backbones.create(model.name, model.pretrained, self.seed)
        folder = folder_of(model.weights)
        if folder and (model.keep_head or folder == Path(model.weights)):
            self.parents[_origin(model)] = parent = load_model(folder)
            known = len(set(self.classes) & set(parent.classes)) if model.keep_head else 0
            self.weights_notes.append(
                f"{folder} gives the network, and the head's rows for {known:,} of the "
                f"{len(self.classes):,} classes. No image that it saw is tested on."
            )
            return parent.net
        net, notes = backbones.from_file(model.name, model.weights, False, model.weights_key)
        self.weights_notes += notes
        return net

    def _common_size(self, models: list[ModelSettings]) -> int | None:
        """The same ε is another threat at another size, so all trials take images of one size."""
        wanted, *others = {model.input_size for model in models}
        if others:
            raise InputError("model.input_size must be one value, the same for all trials.")
        if wanted:
            return None if wanted == "own" else wanted
        sizes = {self.architecture(model).image_size for model in models}
        return min(usual_side(self.sizes), max(sizes)) if len(sizes) > 1 else None

    def architecture(self, model: ModelSettings) -> Architecture:
        origin = _origin(model)
        if origin in self.parents:
            model = model.model_copy(update={"name": self.parents[origin].architecture.name})
        own = choose_architecture(model, self.backbones[origin], usual_side(self.sizes))
        if self.input_size and self.input_size != own.image_size:
            return replace(own, image_size=self.input_size, resized_to=own.image_size)
        return own

    def new_model(self, settings: Settings) -> Classifier:
        model, backbone = settings.model, self.backbones[_origin(settings.model)]
        if settings.seed != self.seed and not (model.pretrained or model.weights):
            backbone = backbones.create(model.name, seed=settings.seed)
        new = adapt(backbone, self.architecture(model), self.classes, settings.seed)
        if parent := self._head_source(model):
            take_rows(new, parent, settings.seed)
        return new

    def new_trainer(self, settings: Settings, group: WorkerGroup) -> Trainer:
        model, has_trained_head = self.new_model(settings), bool(self._head_source(settings.model))
        return Trainer(model, self.data(settings), settings, group, has_trained_head)

    def _head_source(self, model: ModelSettings) -> Classifier | None:
        return self.parents.get(_origin(model)) if model.keep_head else None

    def data(self, settings: Settings) -> Splits:
        return self.splits[self.architecture(settings.model).image_size]
