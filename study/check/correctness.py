"""Checks that one device gives the right results. Each returns what it saw, or raises."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from study.check import problems
from study.check.findings import NotUsed, expect
from study.evaluation.attacker import Attack, Attacker, Batch, Status
from study.evaluation.autoattack import FAST, PRESETS
from study.models.classifier import Architecture
from study.models.fast.agreement import FLOAT32_ERROR, ROUNDING_ERROR, compare
from study.models.fast.compiled import Compiled
from study.models.fast.graphed import Graphed
from study.models.fast.tuning import prove
from study.models.fast.view import FastView
from study.models.hardware import fast_dtype, to_images, true_float32
from study.models.memory import BatchLimit, Model, free_bytes, images_that_fit
from study.robust.threat import Ball
from study.training.checkpoint import load_checkpoint, save_checkpoint
from study.training.distributed import WorkerGroup


def _model_and_images(architecture: Architecture, device: torch.device) -> tuple[nn.Module, Tensor]:
    images = to_images(problems.pixels(8, 0, architecture.image_size), device)
    return problems.new_model(architecture).requires_grad_(False).to(device), images


@true_float32()
def _view_agrees(architecture: Architecture, device: torch.device, dtype: torch.dtype) -> str:
    model, images = _model_and_images(architecture, device)
    agreement = compare(FastView(model, images, dtype), model, images)
    tolerance = FLOAT32_ERROR if dtype == torch.float32 else ROUNDING_ERROR
    return expect(agreement.within(tolerance), str(agreement))


def lean_pass(device: torch.device) -> str:
    return _view_agrees(problems.VIT, device, torch.float32)


def low_precision(architecture: Architecture, device: torch.device) -> str:
    if (dtype := fast_dtype(device)) == torch.float32:
        raise NotUsed("this device has no fast 16-bit arithmetic")
    return _view_agrees(architecture, device, dtype)


def _fast_path(build: Callable[[FastView, Tensor], Model], device: torch.device) -> str:
    model, images = _model_and_images(problems.VIT, device)
    view = FastView(model, images)
    proof = prove(lambda: build(view, images), view, images)
    if not proof.model:
        raise NotUsed(proof.finding)
    # A study tries it only once, so from then on it must follow the weights.
    model.get_parameter("net.blocks.0.mlp.fc2.weight").mul_(-8)
    view.refresh()
    agreement = compare(proof.model, model, images)
    detail = f"{agreement}, {proof.speedup:.1f} times as fast on a tiny ViT"
    return expect(agreement.within(ROUNDING_ERROR), detail)


def cuda_graphs(device: torch.device) -> str:
    return _fast_path(Graphed, device)


def compiling(device: torch.device) -> str:
    if fast_dtype(device) == torch.float16:
        raise NotUsed("float16 is not compiled")
    return _fast_path(lambda view, _: Compiled(view), device)


def memory(device: torch.device) -> str:
    def petabyte_unless_alone(rows: int) -> int:
        return len(torch.empty(1 << 50 if rows > 1 else 1, dtype=torch.uint8, device=device))

    recovered = BatchLimit(None).attempt(petabyte_unless_alone, 2) == 1
    fits = images_that_fit(*_model_and_images(problems.VIT, device))
    detail = f"{free_bytes(device) / 2**30:.1f} GiB free, and running out halves the batch"
    return expect(recovered and fits > 1, detail)


def training(device: torch.device) -> str:
    best = problems.finished(problems.new_trainer(WorkerGroup(device))).best
    detail = f"{best.val_robust:.0%} robust on four made-up classes, where 90% is expected"
    return expect(best.val_robust >= 0.9, detail)


def resuming(device: torch.device) -> str:
    first, second = (problems.new_trainer(WorkerGroup(device)) for _ in range(2))
    first.advance(seconds=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint.pt")
        first.save(lambda state: save_checkpoint(path, state, first.settings))
        second.resume(load_checkpoint(path, second.settings))
    step = second.step
    losses = [problems.finished(each).history[-1].robust_loss for each in (first, second)]
    change = abs(losses[1] / losses[0] - 1)
    # Some of a GPU's kernels add in no fixed order.
    holds = step > 0 and change <= (0.02 if device.type == "cuda" else 1e-9)
    return expect(holds, f"from step {step}, the last epoch's loss differs by {change:.1e}")


def _broken(attacker: Attacker, name: str, radius: float, pixels: np.ndarray) -> np.ndarray:
    """Of the model's own answers. As in an evaluation, float32 settles the view's near misses."""
    rows = np.arange(len(pixels))
    labels = attacker(Batch(None, rows, pixels, 0 * rows)).predictions
    status = np.full(len(pixels), Status.DISPUTED)
    for on_float32 in (False, True):
        if len(rows := np.flatnonzero(status == Status.DISPUTED)):
            attack = Attack(name, Ball("linf", radius), 0, 1, on_float32)
            status[rows] = attacker(Batch(attack, rows, pixels[rows], labels[rows])).findings
    return status == Status.BROKEN


def attacks(device: torch.device) -> str:
    pixels = problems.pixels(4, 0)
    attacker = Attacker(problems.new_model(problems.VIT), pixels, device)
    names = PRESETS["standard"]
    weak = [name for name in names if not _broken(attacker, name, 0.3, pixels).all()]
    expect(not weak, f"{', '.join(weak)} could not break an untrained ViT")
    return f"{', '.join(names)} each break an untrained ViT"


def exact_answer(device: torch.device) -> str:
    """For two classes and a linear model, an image falls if ε·‖w₀ − w₁‖₁ exceeds its margin."""
    generator = np.random.default_rng(0)
    pixels = generator.uniform(0.3, 0.7, (16, 3, 8, 8)).astype(np.float32)
    direction = generator.normal(size=192).astype(np.float32)
    direction -= direction.mean()
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 2, bias=False)).requires_grad_(False)
    model.get_parameter("1.weight").copy_(torch.from_numpy(np.stack([direction, -direction])))
    distances = np.abs(pixels.reshape(16, -1) @ direction) / np.abs(direction).sum()
    radius, attacker = float(np.median(distances)), Attacker(model, pixels, device)
    wrong = sum(
        (_broken(attacker, name, radius, pixels) != (distances < radius)).sum()
        for name in ("apgd-ce", FAST)
    )
    return expect(not wrong, f"{wrong} of 32 verdicts on a linear model differ from the formula's")
