"""The validation attack and PGD-10, beside `pyautoattack` on the plain float32 model."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import spearmanr

from benchmarks import models
from benchmarks.autoattack import reference_survivors
from benchmarks.measure import header, row
from study.models.fast.view import FastView
from study.robust.attacks.pgd import Pgd
from study.robust.margin_attack import survives_margin_attack
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings


def measure(folder: Path, limit: int) -> tuple[float, ...]:
    """Accuracy under the reference, the validation attack and PGD-10, then the cost ratio."""
    model, images, labels, epsilon = models.with_test_images(folder, limit, seed=0)
    ball, started = Ball("linf", epsilon), time.perf_counter()
    reference = reference_survivors(model, images, labels, epsilon, seed=0)
    middle = time.perf_counter()
    view, correct = FastView(model, images[:1]), model(images).argmax(1) == labels
    ours = correct & survives_margin_attack(view, images, labels, ball)
    ratio = (middle - started) / (time.perf_counter() - middle)

    start = ball.uniform(images.shape, torch.Generator(images.device).manual_seed(0))
    loss = partial(F.cross_entropy, target=labels, reduction="none")
    points = Pgd(TrainSettings(attack_steps=10)).perturb(view, loss, images, start, ball)
    plain = correct & (model(points).argmax(1) == labels)
    return *(100 * standing.double().mean().item() for standing in (reference, ours, plain)), ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("studies/benchmark-models"))
    parser.add_argument("--limit", type=int, default=60)
    arguments = parser.parse_args()
    header("σ", "ε", "Reference", "Validation attack", "PGD-10", "Cost")
    results = []
    for sigma, epsilon in models.SIGMAS_AND_EPSILONS:
        results.append(measure(models.digits_vit(arguments.cache, sigma, epsilon), arguments.limit))
        *accuracies, ratio = results[-1]
        row(sigma, epsilon, *(f"{accuracy:.1f}" for accuracy in accuracies), f"1/{ratio:.0f}")
    reference, *others, _ = np.array(results).T
    for name, accuracies in zip(("Validation attack", "PGD-10"), others, strict=True):
        print(
            f"{name}: {np.abs(accuracies - reference).mean():.2f} points off on average, "
            f"Spearman's rank correlation {spearmanr(accuracies, reference).statistic:.2f}"
        )
