"""The default search on digits, beside random search and a 4×4×4 grid with no early stopping."""

import argparse
import csv
import json
import multiprocessing
import os
from pathlib import Path
from statistics import mean, stdev

import torch

from benchmarks.measure import header, overrides, python, row
from study.models.hardware import best_device, keep_freed_memory
from study.robust.threat import Ball
from study.settings.reader import read_space
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from study.training.validation import validate

SEARCHES: dict[str, dict[str, object]] = {
    "default": {},
    "random": {"search.sampler": "random"},
    "grid": {"search.sampler": "grid", "search.trials": 64, "search.prune": False},
}
# The winners are judged by retraining, so the studies' own scoring is cut to a token.
BRIEF_ENDING = {"search.finalists": 1, "evaluate.preset": "apgd", "evaluate.limit": 10}
BRIEF_ENDING["evaluate.ordinary"] = False


def search(folder: Path, settings: dict[str, object]) -> tuple[dict[str, float], int]:
    """The winner's settings, and the epochs spent on finding them."""
    options = overrides(settings | BRIEF_ENDING)
    python("-m", "study.run", "--space", "trh_gamma", *options, "--output", folder)
    with (folder / "trials.csv").open() as file:
        epochs = sum(int(trial["epochs"]) for trial in csv.DictReader(file))
    return json.loads((folder / "summary.json").read_bytes())["best"]["params"], epochs


def retrain(params: dict[str, float], seed: int) -> float:
    """Accuracy under the validation attack on the test split, which no search has seen."""
    torch.set_num_threads(1)
    keep_freed_memory()
    space = read_space(
        "trh_gamma", [f"seed={seed}", *(f"train.{k}={v}" for k, v in params.items())]
    )
    inputs, settings, group = Inputs.gather(space), space.single(), WorkerGroup(best_device())
    trainer = inputs.new_trainer(settings, group)
    model, data = trainer.model, trainer.data
    while not trainer.finished:
        trainer.advance()
    model.load_state_dict(trainer.best_weights)
    trainer.updater.view.refresh()
    ball = Ball("linf", settings.evaluate.epsilon)
    return 100 * validate(model, trainer.updater.view, data.test, ball, group)["val_robust_plain"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("studies/benchmark-search"))
    parser.add_argument("--searches", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{arguments.output.resolve()}/mlflow.db"
    scores: dict[str, list[float]] = {name: [] for name in SEARCHES}
    header("Search", "Seed", "Epochs", "Winner (γ, ε, σ)", "Retrained on three fresh seeds")
    with multiprocessing.get_context("spawn").Pool(min(9, torch.get_num_threads())) as pool:
        for seed in range(arguments.searches):
            found = {
                name: search(arguments.output / f"{name}-{seed}", settings | {"seed": seed})
                for name, settings in SEARCHES.items()
            }
            fresh = [100 + 3 * seed + offset for offset in range(3)]
            pending = {
                name: pool.starmap_async(retrain, [(params, value) for value in fresh], 1)
                for name, (params, _) in found.items()
            }
            for name, (params, epochs) in found.items():
                scores[name] += (results := pending[name].get())
                winner = ", ".join(f"{value:.3g}" for value in params.values())
                row(name, seed, epochs, winner, ", ".join(f"{value:.1f}" for value in results))
    for name, values in scores.items():
        print(f"{name}: mean {mean(values):.2f}, deviation {stdev(values):.2f}")
