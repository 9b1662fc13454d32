"""Runs an evaluation: each attack in turn on the pooled survivors of the last."""

import hashlib
import math
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import nn

from study.data.splits import Split
from study.evaluation.attacker import FAST_AGAIN, FAST_RUNS, Attack, Batch, BatchResult, Status
from study.evaluation.autoattack import FAST, PRESETS, passes
from study.evaluation.checks import check_model
from study.evaluation.escalation import in_doubt
from study.evaluation.progress import Progress
from study.evaluation.workers import OpenWorkers, Workers, local_workers
from study.models.folder import weights_hash
from study.models.hardware import attack_batch_size
from study.models.memory import UNLIMITED
from study.robust.threat import Ball
from study.settings.sections.evaluate import EvaluateSettings

# Past this gap between the top two logits, float32's softmax is 1 and its gradient vanishes.
SATURATING_GAP = 16.0
USUAL_GAP = 4.0
PROGRESS_FORMAT = 1
# Few images reach the later rounds of `fast`, so it takes several batches' images at a time.
FAST_BATCHES = 4
FEW_WEIGHTS = 1_000_000

RERUNS = "float32 reruns"

Job = tuple[Attack | None, np.ndarray]
Stage = tuple[str, list[Job]]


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
        self.headline = self.radii.index(self.settings.epsilon)
        self.attacks = PRESETS[self.settings.preset]
        self.library_attacks = tuple(attack for attack in self.attacks if attack != FAST)
        self.weights = weights_hash(self.model)
        rows = np.unique(np.linspace(0, len(self.split) - 1, 16).astype(int))
        self.sample = self.split.pixels[rows]
        probe = check_model(self.model, self.sample, self.split)
        self.classes = probe.shape[1]
        inputs = (PROGRESS_FORMAT, version("pyautoattack"), self.weights, self.split.fingerprint)
        threat = (self.settings.norm, self.radii, self.library_attacks, self.seed)
        key = hashlib.sha256(repr(inputs + threat).encode()).hexdigest()[:24]
        path = self.folder and self.folder / f"progress-{key}.npz"
        self.progress = Progress(self.split.labels, self.radii, self.attacks, probe, path)
        self._room = UNLIMITED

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
                    for result in _spread(self._batches(jobs, workers), workers):
                        self.progress.enter(result)
                        self._room = min(self._room, result.room or UNLIMITED)
                        on_progress(self._share_done(), stage)
                finally:
                    self.progress.save()
        return self.progress

    def _stages(self) -> Iterator[Stage]:
        """Each stage is worked out only when the one before it has been entered in the progress."""
        yield "clean", [(None, np.flatnonzero(self.progress.clean < 0))]
        if FAST not in self.attacks:
            for radius in range(len(self.radii)):
                yield from self._library_stages(radius)
            return
        yield from self._fast_stages(self.headline)
        yield from self._library_stages(self.headline)
        # Downwards, since an image falls in a few steps at a radius well above its own, and need
        # not be attacked below one that it withstood.
        for radius in reversed(range(len(self.radii))):
            if radius != self.headline:
                yield from self._fast_stages(radius)

    def _library_stages(self, radius: int) -> Iterator[Stage]:
        """They ignore what `fast` broke, so that their figure is theirs alone."""

        def job(name: str, status: Status) -> Job:
            standing = self.progress.standing(radius, self.attacks.index(name) + 1)
            return self._job(name, radius, standing, status)

        for name in self.library_attacks:
            yield name, [job(name, Status.UNTRIED)]
        # Disputes are few, so those of all attacks run side by side, the slowest first.
        yield RERUNS, [job(name, Status.DISPUTED) for name in reversed(self.library_attacks)]

    def _fast_stages(self, radius: int) -> Iterator[Stage]:
        def job(name: str, status: Status) -> Job:
            among = self.progress.undecided()[radius]
            if name == FAST_AGAIN:
                among &= in_doubt(self.progress, radius, self.headline)
            return self._job(name, radius, among, status)

        for name in FAST_RUNS:
            yield name, [job(name, Status.UNTRIED)]
            yield RERUNS, [job(name, Status.DISPUTED)]

    def _job(self, name: str, radius: int, among: np.ndarray, status: Status) -> Job:
        ball = Ball(self.settings.norm, self.radii[radius])
        attack = Attack(name, ball, self.seed, self.logit_scale, status == Status.DISPUTED)
        return attack, np.flatnonzero(among & (self.progress.status_of(radius, name) == status))

    def _batches(self, jobs: list[Job], workers: Workers) -> Iterator[Batch]:
        size = self.settings.batch_size or min(self._usual_batch_size(workers.device), self._room)
        slowest = next(attack for attack, indices in jobs if len(indices))
        for attack, indices in jobs:
            is_slowest = attack is slowest
            attack = attack and replace(attack, batch_size=size)
            images = size * (FAST_BATCHES if attack and attack.name in FAST_RUNS else 1)
            count = math.ceil(len(indices) / (images * workers.group_size))
            if is_slowest:
                # Equal batches, as many for each worker, so that all finish together.
                count = min(len(indices), math.ceil(count / workers.count()) * workers.count())
            for first in range(count):
                rows = indices[first::count]
                pixels, labels = self.split.pixels[rows], self.split.labels[rows]
                yield Batch(attack, rows, pixels, labels, self._shares(rows))

    def _usual_batch_size(self, device: torch.device) -> int:
        size = attack_batch_size(math.isqrt(math.prod(self.sample.shape[2:])), device)
        # In a small network, the fixed cost of each pass matters more than the cache.
        is_small = sum(weights.numel() for weights in self.model.parameters()) < FEW_WEIGHTS
        return max(size, min(256, 4 * size)) if is_small and device.type == "cpu" else size

    def _shares(self, rows: np.ndarray) -> np.ndarray | None:
        """An image on which gradients may have misled `fast` counts as having no margin left."""
        if FAST not in self.attacks:
            return None
        trusted = self.progress.status_of(self.headline, FAST_AGAIN)[rows] == Status.UNTRIED
        return self.progress.shares[self.headline, rows] * trusted

    def _share_done(self) -> float:
        progress = self.progress
        if (progress.clean < 0).any():
            return 0.0
        done = left = 0
        for index, name in enumerate(self.attacks):
            forward, both = passes(name, self.classes)
            tried = progress.status[:, index] != Status.UNTRIED
            if name == FAST:
                due = progress.undecided() & ~tried
            elif FAST in self.attacks:
                due = progress.standing(self.headline) & ~tried[self.headline]
            else:
                due = progress.standing(len(self.radii) - 1) & ~tried
            done += (forward + 2 * both) * int(tried.sum())
            left += (forward + 2 * both) * int(due.sum())
        return done / max(1, done + left)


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
