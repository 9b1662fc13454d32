"""PGD-10 and TRADES training, beside the loops that a user would run instead."""

import argparse
import itertools
import json
import statistics
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import header, own_peak_bytes, python, row, seconds, spread
from study.check.speed import (
    ATTACK_STEPS,
    CLASSES,
    EPSILON,
    TRADES_WEIGHT,
    Step,
    Work,
    our_step,
    plain_step,
    seconds_per_step,
)
from study.models.classifier import Architecture
from study.models.hardware import best_device, fast_dtype, keep_freed_memory

DEVICE = best_device()
WORKS = {
    "ti-32": Work(Architecture("vit_tiny_patch16_224", 32, 4), 32),
    "s-32": Work(Architecture("vit_small_patch16_224", 32, 4), 16),
    "b-32": Work(Architecture("vit_base_patch16_224", 32, 4), 8),
    "ti-224": Work(Architecture("vit_tiny_patch16_224", 224, 16), 8),
    "s-224": Work(Architecture("vit_small_patch16_224", 224, 16), 4),
    "b-224": Work(Architecture("vit_base_patch16_224", 224, 16), 2),
    "resnet18-32": Work(Architecture("resnet18", 32), 64),
}


def flops(work: Work) -> float:
    """Of the plain loop's products, for one image of PGD-AT."""
    model, counter = work.timm_model(DEVICE)[0], FlopCounterMode(display=False)
    with counter, sdpa_kernel(SDPBackend.MATH), torch.no_grad():
        model(work.batch(DEVICE)[0][:2])
    return counter.get_total_flops() / 2 * (2 * ATTACK_STEPS + 3)


def ours(work: Work, loss: str, images: Tensor, labels: Tensor, compiled: bool | None) -> Step:
    keep_freed_memory()
    return our_step(work, loss, images, labels, compiled)


def art(work: Work, loss: str, images: Tensor, labels: Tensor) -> Step:
    from art.attacks.evasion import ProjectedGradientDescent
    from art.defences.trainer import AdversarialTrainer, AdversarialTrainerTRADESPyTorch
    from art.estimators.classification import PyTorchClassifier

    model, optimizer = work.timm_model(DEVICE)
    classifier = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        tuple(images.shape[1:]),
        CLASSES,
        optimizer,
        clip_values=(0, 1),
        preprocessing=(0.5, 0.5),
    )
    attack = ProjectedGradientDescent(
        classifier,
        eps=EPSILON,
        eps_step=2.5 * EPSILON / ATTACK_STEPS,
        max_iter=ATTACK_STEPS,
        num_random_init=1,
        batch_size=len(images),
        verbose=False,
    )
    trainer = (
        AdversarialTrainerTRADESPyTorch(classifier, attack, TRADES_WEIGHT)
        if loss == "trades"
        else AdversarialTrainer(classifier, attack, ratio=1.0)
    )
    x, y = images.cpu().numpy(), F.one_hot(labels, CLASSES).float().cpu().numpy()
    return lambda: trainer.fit(x, y, batch_size=len(images), nb_epochs=1)


SIDES: dict[str, Callable[[Work, str, Tensor, Tensor], Step]] = {
    "study": partial(ours, compiled=None),
    "float32": partial(plain_step, autocast=False),
    "autocast": partial(plain_step, autocast=True),
    "ART": art,
    "compiled": partial(ours, compiled=True),
    "no-graphs": partial(ours, compiled=False),
}


def time_one_side(side: str, work: Work, loss: str, duration: float) -> None:
    images, labels = work.batch(DEVICE)
    step = SIDES[side](work, loss, images, labels)
    each = seconds_per_step(step, DEVICE, duration, warm_ups=3 if DEVICE.type == "cuda" else 1)
    peak = own_peak_bytes()
    if DEVICE.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    print("\n" + json.dumps({"rate": len(images) / each, "mib": peak / 2**20}))


def matrix_rate() -> float:
    """The best of several large products in the view's precision, in FLOP a second."""
    side = 8192 if DEVICE.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=DEVICE).to(fast_dtype(DEVICE))
    return 2 * side**3 / min(seconds(lambda: matrix @ matrix) for _ in range(20))


def compare(name: str, loss: str, sides: list[str], rounds: int, duration: float) -> None:
    results: dict[str, list[dict[str, float]]] = {side: [] for side in ["study", *sides]}
    limit = 0.0
    for turn in range(rounds):
        for side in list(results)[:: -1 if turn % 2 else 1]:
            limit = max(limit, matrix_rate())  # Often, since a busy host can halve it for a while.
            options = ("--only", side, "--work", name, "--loss", loss, "--seconds", duration)
            output = python("-m", "benchmarks.training", *options).output
            results[side].append(json.loads(output.splitlines()[-1]))
    header(f"{name}, {loss}", "Images a second", "study is faster by", "Peak MiB")
    for side, runs in results.items():
        ratios = [a["rate"] / b["rate"] for a, b in zip(results["study"], runs, strict=True)]
        rates, peak = [run["rate"] for run in runs], max(run["mib"] for run in runs)
        row(side, spread(rates), spread(ratios), f"{peak:.0f}")
    if loss == "at":
        rate = statistics.median(run["rate"] for run in results["study"])
        share = rate * flops(WORKS[name]) / limit
        print(f"\nThat is {share:.0%} of this device's {limit / 1e9:,.0f} GFLOP/s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKS, default=["ti-32"])
    parser.add_argument("--loss", nargs="+", choices=["at", "trades"], default=["at", "trades"])
    parser.add_argument(
        "--against", nargs="+", choices=SIDES, default=["float32", "autocast", "ART"]
    )
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5, help="to time each side in a round")
    parser.add_argument("--only", choices=SIDES, help="time only this side, in this process")
    arguments = parser.parse_args()
    for name, loss in itertools.product(arguments.work, arguments.loss):
        if arguments.only:
            time_one_side(arguments.only, WORKS[name], loss, arguments.seconds)
        else:
            compare(name, loss, arguments.against, arguments.rounds, arguments.seconds)
