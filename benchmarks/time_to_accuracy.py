"""Trains for longer and longer on CIFAR-10, until it is as robust as a plain PGD-10 loop."""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.autoattack import evaluation
from benchmarks.measure import header, overrides, python, row
from study.check import plain
from study.data.batches import Batches
from study.models.classifier import Classifier
from study.models.folder import save_model
from study.models.hardware import best_device, to_device, to_images
from study.settings.reader import read_space
from study.settings.schema import Settings
from study.training.inputs import Inputs
from study.training.optimizer import learning_rate_at, warmup

DEVICE = best_device()
PLAIN_RECIPE = {
    "model": "{depth: 4, patch_size: 8}",
    "data.augment": "none",
    "train": "{passes_per_epoch: 1, attack_steps: 10, learning_rate: 1e-3, schedule: cosine}",
}
OUR_RECIPE = {
    "model.patch_size": 8,
    "data.val_limit": 50,
    "train": "{epochs: 1, batch_size: 64, learning_rate: 3e-3}",
}
# Of the images that the plain loop trains on
SHARES = (0.3, 0.45, 0.7, 1.0, 1.5)


def plain_training(inputs: Inputs, settings: Settings) -> Classifier:
    """PGD-AT with Adam, and the same starting weights and batches as `study`'s."""
    model, train = inputs.new_model(settings).to(DEVICE), settings.train
    batches = Batches(inputs.data(settings), settings)
    optimizer, steps = torch.optim.Adam(model.parameters()), train.epochs * len(batches)
    attacked = nn.Sequential(model, nn.LogSoftmax(1))
    for step in range(steps):
        pixels, labels = batches.load(step, slice(None))
        images, labels = to_images(pixels, DEVICE), to_device(labels, DEVICE)
        radius = settings.train_epsilon * warmup(step, steps, train.epsilon_warmup)
        points = plain.pgd(attacked.eval(), images, labels, radius, train.attack_steps)
        value = F.cross_entropy(model.train()(points), labels)
        optimizer.param_groups[0]["lr"] = learning_rate_at(step, steps, train)
        plain.descend(model, optimizer, value)
    return model.eval()


def plain_cifar(cifar: str, changes: dict[str, object], output: Path) -> None:
    space = read_space("cifar10_cpu", overrides(PLAIN_RECIPE | changes)[1::2], cifar)
    inputs = Inputs.gather(space)
    save_model(plain_training(inputs, space.base), output, space.base, inputs.data(space.base))


def train_and_score(side: str, command: tuple[object, ...], folder: Path) -> tuple[float, float]:
    """The whole command's seconds, and its model's robust accuracy."""
    folder.mkdir()
    run = python("-m", *command, folder / "model", sample_seconds=5)
    _, score = evaluation(folder / "model", 1000, 0, "--preset", "fast")
    accuracies = f"{score['clean']:.1%}", f"{score['robust']:.1%}"
    row(side, f"{run.seconds:.0f}", *accuracies, f"{run.peak_mib:,.0f}")
    return run.seconds, score["robust"]


def race(cifar: str, epochs: int, images: int, scratch: Path) -> None:
    space = ("--space", "cifar10_cpu", "--data", cifar)
    python("-m", "study.run", *space, "--gather")  # No side pays for the download.
    header("Side", "Seconds", "Clean", "Robust", "Peak MiB")
    command = ("benchmarks.time_to_accuracy", "--cifar", cifar, "--epochs", epochs)
    command += ("--images", images, "--plain")
    theirs, goal = train_and_score("Plain PGD-10", command, scratch / "plain")
    for share in SHARES:
        length = {"train.passes_per_epoch": share * epochs, "data.train_limit": images}
        command = ("study.train", *space, *overrides(OUR_RECIPE | length), "--output")
        side = f"`study.train`, {share * epochs:g} passes"
        ours, robust = train_and_score(side, command, scratch / str(share))
        if robust >= goal:
            print(f"\nAs robust, and {theirs / ours:.1f} times as fast.")
            return
    print("\nNo run was as robust as the plain loop.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", default="cifar10", help="CIFAR-10 as a folder of images")
    parser.add_argument("--epochs", type=int, default=1, help="of the plain loop")
    parser.add_argument("--images", type=int, default=50_000, help="to train on, at most")
    parser.add_argument("--plain", type=Path, metavar="DIR", help="run only the plain side")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.plain:
        length = {"train.epochs": arguments.epochs, "data.train_limit": arguments.images}
        plain_cifar(arguments.cifar, length, arguments.plain)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            race(arguments.cifar, arguments.epochs, arguments.images, Path(scratch))
