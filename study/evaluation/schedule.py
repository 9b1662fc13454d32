"""Runs an evaluation: each attack in turn on the pooled survivors of the last."""

import hashlib
import math
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from torch import nn

from study.data.splits import Split
from study.evaluation.attacker import Attack, Batch, BatchResult, Status
from study.evaluation.autoattack import PRESETS, passes
from study.evaluation.checks import check_model
from study.evaluation.progress import Progress
from study.evaluation.workers import OpenWorkers, Workers, local_workers
from study.models.folder import weights_hash
from study.models.hardware import attack_batch_size
from study.robust.threat import Ball
from study.settings.sections.evaluate import EvaluateSettings

# Past this gap between the top two logits, float32's softmax is 1 and its gradient vanishes.
SATURATING_GAP = 16.0
USUAL_GAP = 4.0
PROGRESS_FORMAT = 1

Job = tuple[Attack | None, np.ndarray]


@dataclass
class Evaluation:
    model: nn.Module
    split: Split
    settings: EvaluateSettings
    seed: int
    folder: Path | None = None
    """Where progress is kept."""

    def __post_init__(self) -> None:
        self.radii = tuple(sorted({self.settings.epsilon, *self.settings.curve}))
        self.attacks = PRESETS[self.settings.preset]
        self.weights = weights_hash(self.model)
        rows = np.unique(np.linspace(0, len(self.split) - 1, 16).astype(int))
        self.sample = self.split.pixels[rows]
        probe, self.randomised = check_model(self.model, self.sample, self.split)
        self.classes = probe.shape[1]
        inputs = (PROGRESS_FORMAT, version("pyautoattack"), self.weights, self.split.fingerprint)
        threat = (self.settings.norm, self.radii, self.attacks, self.seed)
        key = hashlib.sha256(repr(inputs + threat).encode()).hexdigest()[:24]
        path = self.folder and self.folder / f"progress-{key}.npz"
        self.progress = Progress(self.split.labels, self.radii, self.attacks, probe, path)

    @cached_property
    def logit_scale(self) -> float:
        """A factor that changes no prediction, but gives saturated logits a gradient again."""
        gap = float(np.nanmedian(self.progress.gaps))
        return USUAL_GAP / gap if gap > SATURATING_GAP or 0 < gap < 1e-3 else 1.0

    def run(
        self,
        open_workers: OpenWorkers = local_workers,
        on_progress: Callable[[float, str], None] = lambda share, stage: None,
    ) -> Progress:
        with ExitStack() as stack:
            workers = None
            for stage, jobs in self._stages():
                if not any(len(indices) for _, indices in jobs):
                    continue
                # Started only now, so that a finished evaluation costs nothing to ask for again.
                workers = workers or stack.enter_context(open_workers(self.model, self.sample))
                on_progress(self._share_done(), stage)
                try:
                    for verdict in _spread(self._batches(jobs, workers), workers):
                        self.progress.enter(verdict)
                        on_progress(self._share_done(), stage)
                finally:
                    self.progress.save()
        return self.progress

    def _stages(self) -> Iterator[tuple[str, list[Job]]]:
        """Each stage is worked out only when the one before it has been entered in the progress."""
        progress = self.progress
        yield "clean", [(None, np.flatnonzero(progress.clean < 0))]

        def job(radius: int, attack: int, status: Status) -> Job:
            ball = Ball(self.settings.norm, self.radii[radius])
            rerun = status == Status.DISPUTED
            settings = Attack(self.attacks[attack], ball, self.seed, self.logit_scale, rerun)
            return settings, progress.waiting(radius, attack, status)

        attacks = range(len(self.attacks))
        for radius in range(len(self.radii)):
            for attack in attacks:
                yield self.attacks[attack], [job(radius, attack, Status.UNTRIED)]
            # Disputes are few, so those of all attacks run side by side, the slowest first.
            yield "float32 reruns", [job(radius, a, Status.DISPUTED) for a in reversed(attacks)]

    def _batches(self, jobs: list[Job], workers: Workers) -> Iterator[Batch]:
        side = math.isqrt(math.prod(self.sample.shape[2:]))
        size = self.settings.batch_size or attack_batch_size(side, workers.device)
        for attack, indices in jobs:
            count = math.ceil(len(indices) / (size * workers.group_size))
            if len(jobs) == 1:
                # Equal batches, as many for each worker, so that all finish together.
                count = min(len(indices), math.ceil(count / workers.count()) * workers.count())
            for first in range(count):
                rows = indices[first::count]
                yield Batch(attack, rows, self.split.pixels[rows], self.split.labels[rows])

    def _share_done(self) -> float:
        if (self.progress.clean < 0).any():
            return 0.0
        budgets = [passes(attack, self.classes) for attack in self.attacks]
        costs = np.array([forward + 2 * both for forward, both in budgets])
        tried = self.progress.status != Status.UNTRIED
        done = tried.sum((0, 2)) @ costs
        left = (~tried & self.progress.standing(len(self.radii) - 1)).sum((0, 2)) @ costs
        return float(done / max(1, done + left))


def _spread(batches: Iterator[Batch], workers: Workers) -> Iterator[BatchResult]:
    """Only as many batches are loaded as are being attacked."""
    running: set[Future[list[BatchResult]]] = set()
    while True:
        while len(running) < workers.count() and (batch := next(batches, None)):
            running.add(workers.submit(batch))
        if not running:
            return
        done, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
        for future in done:
            yield from future.result()
