"""Times training on the workers that will run the study."""

from dataclasses import replace
from functools import partial

import numpy as np

from study.cluster.pool import Pool
from study.cluster.worker import Worker
from study.data.splits import Split, Splits
from study.errors import is_out_of_memory
from study.models import backbones
from study.models.adaptation import adapt, check_trainable, choose_architecture
from study.models.fast.tuning import PASSES_THAT_REPAY_GRAPHS
from study.settings.schema import Settings
from study.training.timing import Timing, time_trial
from study.training.trainer import Trainer


def time_on_noise(pool: Pool, settings: Settings, classes: int, side: int) -> Timing | None:
    """Roughly, with no data or weights. None if the model does not fit in memory."""
    results = pool.submit(partial(_time_on_noise, settings, classes, side)).result()
    return results[0] if results else None


def _time_on_noise(settings: Settings, classes: int, side: int, worker: Worker) -> Timing | None:
    net, names = backbones.create(settings.model.name), list(map(str, range(classes)))
    model = adapt(net, choose_architecture(settings.model, net, side), names, settings.seed)
    check_trainable(model)
    count, size = settings.train.batch_size, model.image_size
    pixels = np.random.default_rng(0).integers(256, size=(count, 3, size, size), dtype=np.uint8)
    split = Split(pixels, np.arange(count) % classes, [])
    # Long enough for CUDA graphs, as the real trials will be.
    length = {"epochs": PASSES_THAT_REPAY_GRAPHS, "passes_per_epoch": 1}
    settings = settings.model_copy(update={"train": settings.train.model_copy(update=length)})
    try:
        trainer = Trainer(model, Splits(names, split, split, split), settings, worker.group)
        return time_trial(trainer, step_seconds=0.3, pass_seconds=0)
    except RuntimeError as error:
        if is_out_of_memory(error):
            return None
        raise


def time_on_every_group(pool: Pool, settings: Settings, seconds: float = 0.5) -> Timing:
    """At once, so that they compete for cores and memory as they will in the study."""
    task = partial(_time_trial, settings, seconds)
    timings = [each.result()[0] for each in [pool.submit(task) for _ in range(pool.capacity())]]
    slowest = max(timings, key=lambda timing: timing.step_seconds)
    return replace(slowest, peak_bytes=max(timing.peak_bytes for timing in timings))


def _time_trial(settings: Settings, seconds: float, worker: Worker) -> Timing:
    worker.clear()
    return time_trial(worker.shared.inputs.new_trainer(settings, worker.group), seconds)
