"""What a crew can be asked to do. Every order is safe to repeat after a worker's death."""

import socket
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray

from study.data.images import LazyImages
from study.errors import InputError
from study.robust.epochs import Epoch
from study.robust.evaluation.attacker import Attacker, Batch, Verdict
from study.robust.materials import Materials
from study.robust.team import Team
from study.robust.timing import Timing, peak_tensor_bytes, time_trial
from study.robust.training import Trainer
from study.settings.schema import Settings
from study.store.checkpoints import Checkpoints


@dataclass
class Workbench:
    """What a worker keeps from one order to the next. An evaluation needs only the last part."""

    materials: Materials | None = None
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
        for splits in self.materials.splits.values() if self.materials else ():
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

    def __call__(self, bench: Workbench, team: Team) -> Advanced:
        assert bench.materials and bench.checkpoints
        if not bench.holds(self):
            bench.held_for, bench.held = self, bench.materials.new_trainer(self.settings, team)
            if saved := bench.checkpoints.load(self.trial):
                bench.held.load_state_dict(saved)
        trainer: Trainer = bench.held
        trainer.advance(self.settings.search.checkpoint_seconds)
        if team.rank == 0:
            bench.checkpoints.save(self.trial, trainer.state_dict())
        return Advanced(trainer.history, trainer.step / trainer.steps)


@dataclass(frozen=True)
class AttackBatch:
    subject: ray.ObjectRef
    """The model, and the sample that checks its fast view."""
    batch: Batch

    def __call__(self, bench: Workbench, team: Team) -> list[Verdict]:
        if not bench.holds(key := self.subject.hex()):
            model, sample = ray.get(self.subject)
            bench.held_for, bench.held = key, Attacker(model, sample, team.device)
        mine = self.batch.part(team.rows(len(self.batch.indices)))
        return [bench.held(mine)] if len(mine.indices) else []


@dataclass(frozen=True)
class TimeTrial:
    settings: Settings

    def __call__(self, bench: Workbench, team: Team) -> Timing:
        assert bench.materials
        bench.clear()
        return time_trial(bench.materials.new_trainer(self.settings, team))


@dataclass(frozen=True)
class MeasureMemory:
    settings: Settings

    def __call__(self, bench: Workbench, team: Team) -> int:
        assert bench.materials
        bench.clear()
        new_trainer = partial(bench.materials.new_trainer, self.settings, team)
        return peak_tensor_bytes(new_trainer, team.device)
