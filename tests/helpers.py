import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from study.data.dataset import Dataset
from study.settings.schema import nest
from study.settings.sections.data import DataSettings
from study.settings.space import Space
from study.training.distributed import WorkerGroup
from study.training.epochs import Epoch
from study.training.inputs import Inputs

ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "tests/stored/format_1"
PRETRAINED = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
CPU = torch.device("cpu")

# timm's smallest ViT, which learns the digits from random weights in a second.
SMALL = {
    "name": "small",
    "data.source": "digits",
    "data.train_limit": 640,
    "data.val_limit": 50,
    "model.name": "test_vit",
    "model.pretrained": False,
    "model.depth": 1,
    "train.epochs": 3,
    "train.batch_size": 32,
    "train.attack_steps": 1,
    "train.learning_rate": 5e-3,
    "evaluate.epsilon": 0.05,
    "evaluate.limit": 20,
    "evaluate.preset": "apgd",
    "evaluate.ordinary": False,
}


# For what takes too long for CI. docs/development.md lists them.
LONG = pytest.mark.skipif(not os.environ.get("STUDY_LONG_TESTS"), reason="needs STUDY_LONG_TESTS=1")


def load_splits(source, size=8, **settings):
    return Dataset(DataSettings(source=str(source), **settings)).splits(size)


def small_space(changes=None):
    return Space.from_flat(SMALL | (changes or {}))


def small_trainer(changes=None, group=None):
    space = small_space(changes)
    return Inputs.gather(space).new_trainer(space.base, group or WorkerGroup(CPU))


def curve(robust, clean=0.9, seconds=1.0):
    return [
        Epoch(n, 1, 0, 0, 1, clean, value, clean, value, False, 1, seconds)
        for n, value in enumerate(robust, 1)
    ]


def write_space(folder, changes=None):
    path = folder / "space.yaml"
    path.write_text(json.dumps(nest(SMALL | (changes or {}))))
    return path


def write_images(folder, counts, size=8):
    """A class folder for each entry. Each class has its own brightness."""
    generator = np.random.default_rng(list(folder.name.encode()))
    for index, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = generator.integers(0, 40, (size, size, 3)) + 200 * index // len(counts)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def command_line(name, *arguments):
    return [sys.executable, "-m", f"study.{name}", *map(str, arguments)]


def environment(changes=None):
    return os.environ | {"PYTHONPATH": str(ROOT)} | (changes or {})


def command(name, *arguments, cwd, env=None, status=0, prefix=()):
    """Run a command as a user would. Whatever happens, it must not show a traceback."""
    done = subprocess.run(
        [*prefix, *command_line(name, *arguments)],
        cwd=cwd,
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done


def read_json(path):
    return json.loads(path.read_bytes())


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def linear_model(classes, side=6, scale=1.0):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * side * side, classes))
    with torch.no_grad():
        model[1].bias.copy_(-0.5 * model[1].weight.sum(1))
        for parameter in model.parameters():
            parameter *= scale
    return model.requires_grad_(False)


def interior_images(count, side=6):
    """Far enough from 0 and 1 that only the ball limits an attack."""
    return 0.3 + 0.4 * torch.rand(count, 3, side, side)


def linear_distance(model, images, labels, norm):
    """The exact distance from each image to a linear model's nearest decision boundary."""
    weight, logits = model[1].weight, model(images)
    margins = logits.gather(1, labels[:, None]) - logits
    dual = (weight[labels][:, None] - weight[None]).norm(1 if norm == "linf" else 2, dim=2)
    return (margins / dual).scatter(1, labels[:, None], torch.inf).amin(1)
