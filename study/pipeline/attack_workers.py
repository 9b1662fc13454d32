"""Runs an evaluation's batches on a pool of worker groups."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import ray
import torch
from torch import nn

from study.cluster.pool import Pool, open_pool
from study.cluster.worker import Worker
from study.evaluation.attacker import Attacker, Batch, BatchResult
from study.evaluation.workers import Workers
from study.settings.sections.search import SearchSettings


@dataclass(frozen=True)
class AttackBatch:
    subject: ray.ObjectRef
    """The model, and the sample that checks its fast view."""
    batch: Batch

    def __call__(self, worker: Worker) -> BatchResult | None:
        def prepare() -> Attacker:
            model, sample = ray.get(self.subject)
            return Attacker(model, sample, worker.group.device)

        attacker = worker.cached(self.subject.hex(), prepare)
        mine = self.batch.part(worker.group.rows(len(self.batch.indices)))
        return attacker(mine) if len(mine.indices) else None


@contextmanager
def pool_workers(pool: Pool, model: nn.Module, sample: np.ndarray) -> Iterator[Workers]:
    subject = ray.put((model, sample))

    def submit(batch: Batch) -> Future[list[BatchResult]]:
        return pool.submit(AttackBatch(subject, batch))

    device = torch.device("cuda" if pool.layout.gpus else "cpu")
    yield Workers(submit, pool.capacity, device, pool.layout.workers)


@contextmanager
def cluster_workers(
    model: nn.Module, sample: np.ndarray, count: int | None, say: Callable[[str], None]
) -> Iterator[Workers]:
    """A pool for one evaluation, outside a study."""
    with (
        open_pool(SearchSettings(concurrent_trials=count), sys.maxsize, say) as pool,
        pool_workers(pool, model, sample) as workers,
    ):
        yield workers
