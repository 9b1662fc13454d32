"""Where batches are attacked: in this process, or in one process for each core or GPU."""

import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from study.evaluation.attacker import Attacker, Batch, BatchResult
from study.models.gpus import usable_gpus
from study.models.hardware import keep_freed_memory
from study.models.modules import frozen_copy
from study.processes import Work, process_pool


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Batch], Future[list[BatchResult]]]
    count: Callable[[], int]
    """How many batches can run at once. A cluster may grow."""
    device: torch.device
    group_size: int = 1
    """The devices that share each batch."""


OpenWorkers = Callable[[nn.Module, np.ndarray], AbstractContextManager[Workers]]
"""Takes the model, and a sample of images on which to check its fast view."""

_KILLED = (
    "An evaluation worker was killed, perhaps for lack of memory. Run the command again "
    "to resume, with a smaller batch or fewer workers if it recurs."
)


@contextmanager
def local_workers(
    model: nn.Module, sample: np.ndarray, count: int | None = None
) -> Iterator[Workers]:
    gpus = list(islice(usable_gpus(), count))
    device = gpus[0] if gpus else torch.device("cpu")
    # Forking starts at once and takes any module, but is safe only on Linux. And autograd refuses
    # it once it has threads for a GPU, which it starts even for one that cannot be used.
    may_fork = sys.platform == "linux" and not torch.cuda.is_available()
    count = len(gpus) or ((count or torch.get_num_threads()) if may_fork else 1)
    if count == 1:
        yield _in_this_process(Attacker(model, sample, device))
        return

    if device.type == "cuda":
        counter = multiprocessing.get_context("spawn").Value("i", 0)
        # As bytes, since tensors would go through /dev/shm, of which Docker gives 64 MB.
        pickled = pickle.dumps(frozen_copy(model).cpu())
        method, prepare = "spawn", partial(_prepare_gpu, pickled, sample, gpus, counter)
    else:
        method, prepare = "fork", partial(_prepare, Attacker(model, sample, device))
    with process_pool(count, method, prepare, _KILLED) as submit:
        yield Workers(submit, lambda: count, device)


def _in_this_process(attacker: Attacker) -> Workers:
    def submit(batch: Batch) -> Future[list[BatchResult]]:
        future: Future[list[BatchResult]] = Future()
        future.set_result([attacker(batch)])
        return future

    return Workers(submit, lambda: 1, attacker.device)


def _prepare(attacker: Attacker) -> Work:
    torch.set_num_threads(1)
    keep_freed_memory()
    return lambda batch: [attacker(batch)]


def _prepare_gpu(
    pickled: bytes, sample: np.ndarray, gpus: list[torch.device], counter: Any
) -> Work:
    with counter.get_lock():
        device = gpus[counter.value]
        counter.value += 1
    torch.cuda.set_device(device)
    return _prepare(Attacker(pickle.loads(pickled), sample, device))
