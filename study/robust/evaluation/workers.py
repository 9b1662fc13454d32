"""Where batches are attacked: in this process, or in one process for each core or GPU."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from study.errors import StudyError
from study.robust.evaluation.attacker import Attacker, Batch, Verdict
from study.robust.fast_view import frozen_copy
from study.robust.hardware import best_device, keep_freed_memory


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Batch], Future[list[Verdict]]]
    count: Callable[[], int]
    """How many batches can run at once. A cluster may grow."""
    device: torch.device
    team_size: int = 1
    """The devices that share each batch."""


OpenWorkers = Callable[[nn.Module, np.ndarray], AbstractContextManager[Workers]]
"""Takes the model, and a sample of images on which to check its fast view."""

_attacker: Attacker


@contextmanager
def local_workers(
    model: nn.Module, sample: np.ndarray, count: int | None = None
) -> Iterator[Workers]:
    device = best_device()
    if device.type == "cuda":
        count = min(count or sys.maxsize, torch.cuda.device_count())
    else:
        # Forking starts at once and takes any module, but is safe only on Linux.
        count = (count or torch.get_num_threads()) if sys.platform == "linux" else 1
    if count == 1:
        yield _in_this_process(Attacker(model, sample, device))
        return

    context = multiprocessing.get_context("spawn" if device.type == "cuda" else "fork")
    ready = (
        (frozen_copy(model).cpu(), sample)
        if device.type == "cuda"
        else Attacker(model, sample, device)
    )
    lifeline, parent_end = context.Pipe(duplex=False)
    arguments = (ready, context.Value("i", 0), lifeline, parent_end)
    pool = ProcessPoolExecutor(count, context, _start, arguments)
    try:
        yield Workers(lambda batch: pool.submit(_attack, batch), lambda: count, device)
    except BrokenProcessPool:
        raise StudyError(
            "An evaluation worker was killed, perhaps for lack of memory. Run the command again "
            "to resume, with a smaller batch or fewer workers if it recurs."
        ) from None
    finally:
        parent_end.close()
        pool.shutdown(cancel_futures=True)


def _in_this_process(attacker: Attacker) -> Workers:
    def submit(batch: Batch) -> Future[list[Verdict]]:
        future: Future[list[Verdict]] = Future()
        future.set_result([attacker(batch)])
        return future

    return Workers(submit, lambda: 1, attacker.device)


def _start(
    ready: Attacker | tuple[nn.Module, np.ndarray], counter: Any, lifeline: Any, parent_end: Any
) -> None:
    global _attacker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent_end.close()
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    torch.set_num_threads(1)
    keep_freed_memory()
    if isinstance(ready, Attacker):
        _attacker = ready
        return
    with counter.get_lock():
        device = torch.device("cuda", counter.value)
        counter.value += 1
    torch.cuda.set_device(device)
    _attacker = Attacker(*ready, device)


def _exit_with_parent(lifeline: Any) -> None:
    """The pipe ends when the parent closes it or dies, even by SIGKILL."""
    lifeline.poll(None)
    os._exit(0)


def _attack(batch: Batch) -> list[Verdict]:
    return [_attacker(batch)]
