"""The loop that each Ray Train worker runs for as long as it lives."""

import gc
import pickle
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
import ray.train
import ray.train.torch
import torch

from study.cluster.failure import Failure
from study.errors import InputError, is_out_of_memory
from study.logs import note, notes_to
from study.models.gpus import why_unusable
from study.models.hardware import keep_freed_memory
from study.models.memory import release_memory
from study.training.distributed import WorkerGroup

T = TypeVar("T")

# After running out of memory, since a trial that shares the GPU may be at its peak.
SECONDS_BEFORE_RETRIES = (2, 15, 60)


@dataclass
class Worker:
    """What a task gets."""

    group: WorkerGroup
    shared: Any
    """What the pool's `setup` returned."""
    _cached: tuple[object, Any] | None = None

    def cached(self, key: object, make: Callable[[], T]) -> T:
        """One thing is kept between tasks. It is dropped before its successor takes up memory."""
        if not self._cached or self._cached[0] != key:
            self.clear()
            self._cached = key, make()
        return self._cached[1]

    def clear(self) -> None:
        self._cached = None


def serve(config: dict[str, Any]) -> None:
    dispatcher, name, context = config["dispatcher"], config["name"], ray.train.get_context()
    device = ray.train.torch.get_device()
    group = WorkerGroup(device, context.get_world_rank(), context.get_world_size())
    torch.set_num_threads(config["threads"])
    keep_freed_memory()
    try:
        _take(device)
        group.meet()  # Workers that cannot talk should fail here, and not fail trials.
        worker = Worker(group, ray.get(config["setup"])())
    except InputError as error:
        ray.get(dispatcher.close.remote(Failure.of(error)))
        return
    node, placement = (
        ray.get_runtime_context().get_node_id(),
        ray.util.get_current_placement_group(),
    )
    ray.get(dispatcher.join.remote(name, group.size, group.rank, node, placement))
    gc.freeze()  # What is loaded by now stays, so no later collection needs to look at it.

    result: bytes | Failure | None = None
    while task := ray.get(dispatcher.next_task.remote(name, group.rank, result)):
        try:
            with notes_to(dispatcher.note.remote):
                result = pickle.dumps(run_task(pickle.loads(task), worker))
        except Exception as error:
            if group.size > 1 and _is_lost_peer(error):
                raise
            result = Failure.of(error)
            if not _leaves_workers_usable(result, group):
                ray.get(dispatcher.lose.remote(name, result))
                raise
        if isinstance(result, Failure):
            worker.clear()
            gc.collect()
        torch.cuda.empty_cache()  # Workers that share a GPU would each keep their peak.


def _take(device: torch.device) -> None:
    if device.type != "cuda":
        return
    if reason := why_unusable(device.index):
        raise InputError(
            f"torch cannot use a GPU of the node {socket.gethostname()}: {reason}. Mend that, or "
            "set search.gpus_per_worker to 0. `python -m study.check` tries every node."
        )
    torch.cuda.set_device(device)


def run_task(task: Callable[[Worker], T], worker: Worker) -> T:
    """A task that finds a GPU full, even for its smallest batch, starts again a little later."""
    may_retry = worker.group.size == 1 and worker.group.device.type == "cuda"
    for seconds in SECONDS_BEFORE_RETRIES if may_retry else ():
        try:
            return task(worker)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        note(f"The GPU is out of memory. Trying again in {seconds} s.")
        worker.clear()
        release_memory()
        time.sleep(seconds)
    return task(worker)


def _is_lost_peer(error: Exception) -> bool:
    """Gloo reports a broken connection as a plain RuntimeError."""
    by_gloo = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    return by_gloo or isinstance(error, torch.distributed.DistError)


def _leaves_workers_usable(failure: Failure, group: WorkerGroup) -> bool:
    """Otherwise the group is replaced: peers may be stuck in a collective, or CUDA unusable."""
    alone = group.size == 1 and (failure.kind == "memory" or group.device.type == "cpu")
    return alone or failure.kind == "diverged"
