"""What a crew can be asked to do. Every order is safe to repeat after a worker's death."""

import socket
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray

from study.data.images import LazyImages
from study.errors import InputError
from study.evaluation.attacker import Attacker, Batch, BatchResult
from study.settings.schema import Settings
from study.store.checkpoints import Checkpoints
from study.training.distributed import WorkerGroup
from study.training.epochs import Epoch
from study.training.inputs import Inputs
from study.training.timing import Timing, peak_tensor_bytes, time_trial
from study.training.trainer import Trainer


@dataclass
class Workbench:
    """What a worker keeps from one order to the next. An evaluation needs only the last part."""

    inputs: Inputs | None = None
    checkpoints: Checkpoints | None = None
    held_for: object = None
    held: Any = None

    def check_node(self) -> None:
        node = f"The node {socket.gethostname()} ({ray.util.get_node_ip_address()})"
        if self.checkpoints and not self.checkpoints.is_visible():
            raise InputError(
                f"{node} cannot see the checkpoints in {self.checkpoints.location}. Set "
                "search.storage to a folder that all nodes share, or to s3://bucket/prefix with "
                "the AWS_* variables set on every node."
            )
        for splits in self.inputs.splits.values() if self.inputs else ():
            for split in filter(None, (splits.train, splits.val, splits.extra)):
                first = isinstance(split.pixels, LazyImages) and split.pixels.originals[0]
                if isinstance(first, str) and not Path(first).exists():
                    raise InputError(
                        f"{node} cannot see {first}. Images past data.memory_mib are read from "
                        "disk, so every node needs them at the same path."
                    )

    def holds(self, key: object) -> bool:
        """Anything held for another key is dropped, before its successor takes up memory."""
        if self.held_for != key:
            self.clear()
        return self.held is not None

    def clear(self) -> None:
        self.held_for = self.held = None


@dataclass(frozen=True)
class Advanced:
    history: list[Epoch]
    share: float
    """Of the trial's steps."""


@dataclass(frozen=True)
class Advance:
    """Train to the end of the epoch, or until a checkpoint is due, and save."""

    trial: int | str
    """A trial's number, or a retraining's key."""
    settings: Settings

    def __call__(self, bench: Workbench, group: WorkerGroup) -> Advanced:
        assert bench.inputs and bench.checkpoints
        if not bench.holds(self):
            bench.held_for, bench.held = self, bench.inputs.new_trainer(self.settings, group)
            if saved := bench.checkpoints.load(self.trial):
                bench.held.load_state_dict(saved)
        trainer: Trainer = bench.held
        trainer.advance(self.settings.search.checkpoint_seconds)
        if group.rank == 0:
            bench.checkpoints.save(self.trial, trainer.state_dict())
        return Advanced(trainer.history, trainer.step / trainer.steps)


@dataclass(frozen=True)
class AttackBatch:
    subject: ray.ObjectRef
    """The model, and the sample that checks its fast view."""
    batch: Batch

    def __call__(self, bench: Workbench, group: WorkerGroup) -> list[BatchResult]:
        if not bench.holds(key := self.subject.hex()):
            model, sample = ray.get(self.subject)
            bench.held_for, bench.held = key, Attacker(model, sample, group.device)
        mine = self.batch.part(group.rows(len(self.batch.indices)))
        return [bench.held(mine)] if len(mine.indices) else []


@dataclass(frozen=True)
class TimeTrial:
    settings: Settings

    def __call__(self, bench: Workbench, group: WorkerGroup) -> Timing:
        assert bench.inputs
        bench.clear()
        return time_trial(bench.inputs.new_trainer(self.settings, group))


@dataclass(frozen=True)
class MeasureMemory:
    settings: Settings

    def __call__(self, bench: Workbench, group: WorkerGroup) -> int:
        assert bench.inputs
        bench.clear()
        new_trainer = partial(bench.inputs.new_trainer, self.settings, group)
        return peak_tensor_bytes(new_trainer, group.device)
