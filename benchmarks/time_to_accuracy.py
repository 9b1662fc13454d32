"""CIFAR-10 to a given accuracy, beside a plain PGD-10 loop."""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from benchmarks.autoattack import evaluate
from benchmarks.measure import Measured, header, overrides, python, row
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
    "train": "{epochs: 1, attack_steps: 10, learning_rate: 1e-3, schedule: cosine}",
    "train.gamma": 0,
    "train.sigma": 0,
}
OUR_RECIPE = {"model.patch_size": 8, "train": "{epochs: 1, passes_per_epoch: 0.5}"}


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
        tokens = model.train().net.forward_features((points - model.mean) / model.std)
        features = model.net.forward_head(tokens, pre_logits=True)
        value = F.cross_entropy(logits := model.head(features), labels)
        if train.sigma:
            trh = (features.square().sum(1) + 1) * (1 - logits.softmax(1).square().sum(1))
            value = value + train.sigma**2 / 2 * trh.mean()
        if train.gamma:
            value = value + train.gamma * sum(w.square().sum() for w in model.parameters())
        optimizer.param_groups[0]["lr"] = learning_rate_at(step, steps, train)
        plain.descend(model, optimizer, value)
    return model.eval()


def plain_cifar(cifar: str, output: Path) -> None:
    space = read_space("cifar10_cpu", overrides(PLAIN_RECIPE)[1::2], cifar)
    inputs = Inputs.gather(space)
    save_model(plain_training(inputs, space.base), output, space.base, inputs.data(space.base))


def show(title: str, attack: str, runs: dict[str, tuple[Measured, float]]) -> None:
    header(title, "Seconds", "Against study", attack, "Peak MiB")
    for side, (run, robust) in runs.items():
        ratio = run.seconds / runs["study"][0].seconds
        row(side, f"{run.seconds:.0f}", f"{ratio:.1f}", f"{robust:.1%}", f"{run.peak_mib:,.0f}")


def compare_on_cifar(cifar: str, scratch: Path) -> None:
    ours = ("study.train", "--space", "cifar10_cpu", "--data", cifar, *overrides(OUR_RECIPE))
    commands = {
        "study": (*ours, "--output"),
        "PGD-10": ("benchmarks.time_to_accuracy", "--cifar", cifar, "--plain"),
    }
    python("-m", "study.run", "--space", "cifar10_cpu", "--data", cifar, "--gather")
    runs = {}
    for side, command in commands.items():
        run = python("-m", *command, scratch / side, sample_seconds=5)
        runs[side] = run, evaluate(scratch / side, 1000, 0, "--preset", "apgd")[1]
    show("CIFAR-10", "APGD-CE + APGD-T", runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", default="cifar10", help="CIFAR-10 as a folder of images")
    parser.add_argument("--plain", type=Path, metavar="DIR", help="run only the plain side")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.plain:
        plain_cifar(arguments.cifar, arguments.plain)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare_on_cifar(arguments.cifar, Path(scratch))
