"""What a trial costs in time and memory, from a few of its steps."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil
import torch

from study.models.hardware import attack_batch_size, synchronize, to_images
from study.models.memory import images_that_fit
from study.training.trainer import Trainer

# Validation's usual passes over a robust image: forward only, and with a gradient.
VALIDATION_PASSES = (4, 18)


@dataclass(frozen=True)
class Timing:
    steps: int
    step_seconds: float
    forward_seconds: float
    """For one image on the fast view, like `gradient_seconds`."""
    gradient_seconds: float
    peak_bytes: int
    """Of the GPU if there is one, or else of the worker's process."""

    def seconds_for(self, forward: int, gradient: int) -> float:
        return forward * self.forward_seconds + gradient * self.gradient_seconds


def _skip_the_first_step(trainer: Trainer) -> None:
    """It may also fit the head."""
    trainer.step = 1
    trainer.model.train()


def time_trial(trainer: Trainer, step_seconds: float = 0.5, pass_seconds: float = 0.5) -> Timing:
    """Times steps, and each kind of pass, for about so long. 0 gives a rough figure quickly."""
    group, split = trainer.group, trainer.data.val
    resident = []

    def seconds(work: Callable[[], object], duration: float) -> float:
        times: list[float] = []
        # The group agrees on when to stop, since a step needs all of its workers.
        while len(times) < 3 or group.sum(torch.tensor(sum(times[1:]))) < duration * group.size:
            started = time.perf_counter()
            work()
            synchronize(group.device)
            times.append(time.perf_counter() - started)
            resident.append(psutil.Process().memory_info().rss)
        return float(np.median(times[1:]))

    _skip_the_first_step(trainer)
    step = seconds(trainer.take_step, step_seconds)
    count = trainer.settings.evaluate.batch_size or attack_batch_size(
        trainer.model.image_size, group.device
    )
    if not pass_seconds and group.device.type == "cpu":
        count = min(count, 8)
    view, first = trainer.updater.view, to_images(split.pixels[np.arange(1)], group.device)
    count = min(count, images_that_fit(trainer.model.eval(), first))
    images = to_images(split.pixels[np.arange(count) % len(split)], group.device)
    view.refresh()
    forward = seconds(lambda: view(images), pass_seconds)
    images.requires_grad_()
    gradient = seconds(lambda: torch.autograd.grad(view(images).sum(), images), pass_seconds)
    peak = torch.cuda.max_memory_reserved() if group.device.type == "cuda" else max(resident)
    return Timing(trainer.steps, step, forward / count, gradient / count, peak)


def peak_tensor_bytes(new_trainer: Callable[[], Trainer], device: torch.device) -> int:
    """The most memory that tensors take at once in training, from the model's creation on.

    A process's own size would not do: a worker keeps what its earlier trials freed.
    """

    def train() -> None:
        trainer = new_trainer()
        _skip_the_first_step(trainer)
        for _ in range(2):  # The optimiser's state exists from the second step.
            trainer.take_step()

    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        train()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        train()
    assert profile.kineto_results
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(np.cumsum(changes).max())
