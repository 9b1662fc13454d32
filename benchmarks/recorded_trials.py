"""Trains evenly spread points of a wide space, short and long, for searches to be replayed on."""

import json
import math
import multiprocessing
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from scipy.stats import qmc

from study.errors import Diverged
from study.files import write_json
from study.models.hardware import best_device, keep_freed_memory
from study.robust.threat import Ball
from study.settings.ranges import Interval
from study.settings.schema import Settings
from study.settings.space import Point, Space
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from study.training.validation import validate

SHORT, LONG = 1, 6
DIGITS = {"data.source": "digits", "evaluate.epsilon": 0.15, "train.passes_per_epoch": 2}
DIGITS |= {"model.depth": 2, "train.linear_probe": False}
PHOTOGRAPHS = {
    "evaluate.epsilon": 8 / 255,
    "model.image_size": 32,
    "model.patch_size": 8,
    "model.depth": 4,
    "data.val_limit": 200,
    "train.passes_per_epoch": 0.5,
}

Record = dict[str, Any]
"""A `point`, and its `short` and `long` run: each a `history` and a `test` score, or None."""


def wide_space(data: str, changes: dict[str, Any] | None = None) -> Space:
    own: dict[str, Any] = DIGITS if data == "digits" else PHOTOGRAPHS | {"data.source": data}
    epsilon = own["evaluate.epsilon"]
    shared = {
        "model.name": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "train.epochs": LONG,
        "train.batch_size": 32,  # With fewer steps, most short trials predict one class.
        "train.attack_steps": 2,
        "train.learning_rate": {"low": 1e-4, "high": 3e-2, "log": True},
        "train.gamma": {"low": 1e-6, "high": 1e-2, "log": True},
        "train.sigma": {"low": 0.005, "high": 0.3, "log": True},
        "train.epsilon": {"low": epsilon / 2, "high": 2 * epsilon},
        "train.epsilon_warmup": {"low": 0.0, "high": 0.6},
    }
    return Space.from_flat(shared | own | (changes or {}))


def unit_cube(space: Space, point: Point) -> list[float]:
    def place(options: Any, value: float) -> float:
        scale = math.log if options.log else float
        return (scale(value) - scale(options.low)) / (scale(options.high) - scale(options.low))

    return [place(options, point[key]) for key, options in space.ranges.items()]


def _value(options: Any, share: float) -> float:
    assert isinstance(options, Interval)
    low, high = options.low, options.high
    return float(low * (high / low) ** share if options.log else low + (high - low) * share)


@cache
def _inputs(data: str) -> Inputs:
    torch.set_num_threads(1)
    keep_freed_memory()
    return Inputs.gather(wide_space(data))


def _train(inputs: Inputs, settings: Settings) -> dict[str, Any] | None:
    """The test score is the best epoch's, under the validation attack."""
    trainer = inputs.new_trainer(settings, group := WorkerGroup(best_device()))
    try:
        while not trainer.finished:
            trainer.advance()
    except Diverged:
        return None
    trainer.model.load_state_dict(trainer.best_weights)
    trainer.updater.view.refresh()
    ball, model = Ball("linf", settings.evaluate.epsilon), trainer.model.eval()
    test = validate(model, trainer.updater.view, trainer.data.test, ball, group)["val_robust"]
    return {"history": [asdict(epoch) for epoch in trainer.history], "test": test}


def _record(data: str, path: Path, point: Point) -> None:
    space, inputs = wide_space(data), _inputs(data)
    runs = {
        name: _train(inputs, space.at(point | {"train.epochs": epochs}))
        for name, epochs in (("short", SHORT), ("long", LONG))
    }
    write_json(path, {"point": point} | runs)


def recorded(data: str, count: int, folder: Path, processes: int) -> list[Record]:
    """Trains only the points that `folder` lacks, so it resumes, and a larger count extends it."""
    space = wide_space(data)
    shares = qmc.Halton(len(space.ranges), seed=0).random(count)
    points = {
        folder / f"point-{number}.json": {
            key: _value(options, share)
            for (key, options), share in zip(space.ranges.items(), row, strict=True)
        }
        for number, row in enumerate(shares)
    }
    if missing := [(path, point) for path, point in points.items() if not path.exists()]:
        folder.mkdir(parents=True, exist_ok=True)
        with multiprocessing.get_context("spawn").Pool(processes) as pool:
            pool.starmap(partial(_record, data), missing, 1)
    return [json.loads(path.read_bytes()) for path in points]
