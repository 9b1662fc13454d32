"""Small models and made-up images for the checks."""

from typing import Any

import numpy as np

from study.data.splits import Split, Splits
from study.models import backbones
from study.models.adaptation import adapt
from study.models.classifier import Architecture, Classifier
from study.settings.schema import Settings
from study.settings.validation import validate
from study.training.distributed import WorkerGroup
from study.training.trainer import Trainer

VIT = Architecture("test_vit", 16, 4, 2)
CONVNET = Architecture("test_resnet", 32)
CLASSES = 4


def new_model(architecture: Architecture, classes: int = CLASSES) -> Classifier:
    names = list(map(str, range(classes)))
    return adapt(backbones.create(architecture.name), architecture, names, seed=0)


def settings_with(changes: dict[str, Any]) -> Settings:
    """The source and the name are required, but never read."""
    return validate({"data.source": "digits", "model.name": VIT.name} | changes)


def pixels(count: int, seed: int, side: int = VIT.image_size) -> np.ndarray:
    """The classes take turns. Each is one pattern of 4×4 pixels, repeated, under noise."""
    tiles = np.random.default_rng(0).choice([80, 175], (CLASSES, 3, 4, 4))
    clean = np.tile(tiles[np.arange(count) % CLASSES], (side // 4, side // 4))
    return (clean + np.random.default_rng(seed).integers(-40, 41, clean.shape)).astype(np.uint8)


def patterns(count: int, seed: int) -> Split:
    return Split(pixels(count, seed), np.arange(count) % CLASSES, ())


def new_trainer(group: WorkerGroup, changes: dict[str, Any] | None = None) -> Trainer:
    settings = {
        "data.augment": "none",
        "evaluate.epsilon": 0.03,
        "train.linear_probe": False,  # It alone would solve the task.
        "train.optimizer": "adam",
        "train.learning_rate": 2e-3,
        "train.epochs": 2,
        "train.batch_size": 16,
        "train.attack_steps": 2,
        "train.gamma": 1e-4,
        "train.sigma": 0.02,
        "train.swa": 0.5,
    }
    model = new_model(VIT)
    data = Splits(model.classes, patterns(192, 1), patterns(24, 2), patterns(8, 3))
    return Trainer(model, data, settings_with(settings | (changes or {})), group)


def finished(trainer: Trainer) -> Trainer:
    while not trainer.finished:
        trainer.advance()
    return trainer
