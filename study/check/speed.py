"""Training and evaluation, timed beside the loops that a user would write instead."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import timm
import torch
import torch.nn.functional as F
from pyautoattack import AutoAttack
from torch import Tensor, nn

from study.check import plain, problems
from study.evaluation.attacker import Attack, Attacker, Batch
from study.models.classifier import Architecture
from study.models.hardware import fast_dtype, mixed_precision, synchronize
from study.robust.threat import Ball
from study.training.distributed import WorkerGroup
from study.training.step import Updater

CLASSES, ATTACK_STEPS, EPSILON, TRADES_WEIGHT = 10, 10, 8 / 255, 6.0

Step = Callable[[], object]


@dataclass(frozen=True)
class Work:
    architecture: Architecture
    cpu_batch: int
    gpu_batch: int = 128

    def batch(self, device: torch.device) -> tuple[Tensor, Tensor]:
        count = self.gpu_batch if device.type == "cuda" else self.cpu_batch
        side, generator = self.architecture.image_size, torch.Generator().manual_seed(0)
        images = torch.rand(count, 3, side, side, generator=generator)
        return images.to(device), torch.randint(CLASSES, (count,), generator=generator).to(device)

    def timm_model(self, device: torch.device) -> tuple[nn.Module, torch.optim.Optimizer]:
        own = self.architecture
        shape = {"img_size": own.image_size, "patch_size": own.patch_size} if own.patch_size else {}
        shape |= {"depth": own.depth} if own.depth else {}
        model = timm.create_model(own.name, num_classes=CLASSES, **shape).to(device)  # type: ignore[arg-type]
        return model, torch.optim.Adam(model.parameters(), 5e-4)


def our_step(
    work: Work, loss: str, images: Tensor, labels: Tensor, compiled: bool | None = None
) -> Step:
    """As in a run of a thousand steps. `compiled` is `train.compile`."""
    settings = problems.settings_with(
        {"evaluate.epsilon": EPSILON, "train.loss": loss, "train.attack_steps": ATTACK_STEPS}
        | {"train.attack": "pgd", "train.optimizer": "adam", "train.compile": compiled}
        | {"train.gamma": 1e-4, "train.sigma": 0.05}
    )
    model = problems.new_model(work.architecture, CLASSES).train()
    updater = Updater(model, settings, WorkerGroup(images.device), steps=1000)
    return lambda: updater.step(800, images, labels, len(images))


def plain_step(work: Work, loss: str, images: Tensor, labels: Tensor, autocast: bool) -> Step:
    model, optimizer = work.timm_model(images.device)
    dtype = fast_dtype(images.device) if autocast else torch.float32

    def log_probabilities(batch: Tensor) -> Tensor:
        with mixed_precision(batch.device, dtype):
            return model((batch - 0.5) / 0.5).float().log_softmax(1)

    def step() -> None:
        model.eval()
        wanted = None if loss == "trades" else labels
        points = plain.pgd(log_probabilities, images, wanted, EPSILON, ATTACK_STEPS)
        model.train()
        if loss == "trades":
            clean = log_probabilities(images)
            divergence = plain.kl(clean, log_probabilities(points))
            value = F.nll_loss(clean, labels) + TRADES_WEIGHT * divergence
        else:
            value = F.nll_loss(log_probabilities(points), labels)
        plain.descend(model, optimizer, value)

    return step


def seconds_per_step(step: Step, device: torch.device, duration: float, warm_ups: int) -> float:
    for _ in range(warm_ups):
        step()
    synchronize(device)
    started, count = time.perf_counter(), 0
    while not count or time.perf_counter() - started < duration:
        step()
        count += 1
    synchronize(device)
    return (time.perf_counter() - started) / count


def _work(device: torch.device) -> tuple[Work, str]:
    depth = 12 if device.type == "cuda" else 3
    work = Work(Architecture("vit_tiny_patch16_224", 32, 4, depth), cpu_batch=8)
    return work, f"{depth} blocks of ViT-Ti at 32 pixels"


def _compared(ours: float, theirs: float, images: int, task: str) -> str:
    return (
        f"{images / ours:,.1f} images/s, {theirs / ours:.1f} times the autocast loop's "
        f"{images / theirs:,.1f} ({task})"
    )


def training_speed(device: torch.device) -> str:
    work, name = _work(device)
    batch = work.batch(device)
    ours = seconds_per_step(our_step(work, "at", *batch), device, 1.5, warm_ups=2)
    theirs = seconds_per_step(plain_step(work, "at", *batch, True), device, 1.5, warm_ups=2)
    return _compared(ours, theirs, len(batch[0]), f"PGD-10, {name}")


def evaluation_speed(device: torch.device) -> str:
    """APGD takes all its steps for every image, so both sides do the same work."""
    work, name = _work(device)
    images, ball = work.batch(device)[0], Ball("linf", 1e-6)
    pixels, rows = images.cpu().numpy(), np.arange(len(images))
    attacker = Attacker(problems.new_model(work.architecture, CLASSES), pixels[:16], device)

    def under_autocast(points: Tensor) -> Tensor:
        with mixed_precision(device, fast_dtype(device)):
            return attacker.model(points).float()

    under_autocast(images.clone().requires_grad_()).sum().backward()  # Warms its kernels up.
    labels = under_autocast(images).argmax(1)
    batch = Batch(Attack("apgd-ce", ball, 0, 1, False), rows, pixels, labels.cpu().numpy())
    library = AutoAttack(under_autocast, norm="Linf", eps=ball.radius, seed=0, device=device).apgd
    ours = seconds_per_step(lambda: attacker(batch), device, 0, warm_ups=0)
    theirs = seconds_per_step(lambda: library.perturb(images, labels), device, 0, warm_ups=0)
    return _compared(ours, theirs, len(images), f"APGD-CE, {name}")
