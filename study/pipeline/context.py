"""What every stage gets: the study folder, the inputs, and workers that start on first use."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import nn

from study.cluster.pool import Pool, open_pool
from study.evaluation.workers import Workers
from study.pipeline.attack_workers import pool_workers
from study.pipeline.worker_setup import WorkerSetup
from study.results.console import say
from study.search.policy import most_trials
from study.store.folder import StudyFolder
from study.training.inputs import Inputs

T = TypeVar("T")


class Study(ExitStack):
    def __init__(
        self, folder: StudyFolder, inputs: Inputs, on_change: Callable[[], None], started: float
    ) -> None:
        """`on_change` is called when the journal has changed. `started` is the command's start."""
        super().__init__()
        self.folder, self.space, self.inputs = folder, folder.space, inputs
        self.on_change, self.started = on_change, started

    @cached_property
    def pool(self) -> Pool:
        space, setup = self.space, WorkerSetup(self.inputs, self.folder.checkpoints)
        most_at_once = max(most_trials(space), len(space.arms) * len(space.base.seeds))
        return self.enter_context(open_pool(space.base.search, most_at_once, say, setup))

    @contextmanager
    def in_background(self, work: Callable[[], T]) -> Iterator[Future[T]]:
        """For work that waits on the pool. It must end first, or Ray would end the process."""
        pool = self.pool  # Ray can start only on the main thread.
        with ThreadPoolExecutor(1) as thread:
            try:
                yield thread.submit(work)
            except BaseException:
                pool.cancel()
                raise

    def attackers(self, model: nn.Module, sample: np.ndarray) -> AbstractContextManager[Workers]:
        return pool_workers(self.pool, model, sample)
