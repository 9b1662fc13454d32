"""The loop that each Ray Train worker runs for as long as it lives."""

import gc
import logging
import pickle
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch

from study.cluster.dispatcher import Failure
from study.errors import InputError, StudyError, cause
from study.models.hardware import keep_freed_memory
from study.search.tasks import Workbench
from study.training.distributed import WorkerGroup
from study.training.trainer import Diverged


def serve(config: dict[str, Any]) -> None:
    relay, crew, context = config["relay"], config["crew"], ray.train.get_context()
    group = WorkerGroup(
        ray.train.torch.get_device(), context.get_world_rank(), context.get_world_size()
    )
    if group.device.type == "cuda":
        torch.cuda.set_device(group.device)
    torch.set_num_threads(config["threads"])
    keep_freed_memory()
    bench: Workbench = ray.get(config["bench"])
    try:
        bench.check_node()
    except InputError as error:
        ray.get(relay.close.remote(Failure("input", str(error))))
        return
    group.sum(torch.zeros(1))  # Workers that cannot talk should fail here, and not fail trials.
    node, place = ray.get_runtime_context().get_node_id(), ray.util.get_current_placement_group()
    ray.get(relay.join.remote(crew, group.size, group.rank, node, place))
    gc.freeze()  # What is loaded by now stays, so no later collection needs to look at it.

    result: bytes | Failure | None = None
    while order := ray.get(relay.next_order.remote(crew, group.rank, result)):
        try:
            result = pickle.dumps(pickle.loads(order)(bench, group))
        except Exception as error:
            if group.size > 1 and _is_lost_peer(error):
                raise
            logging.getLogger(__name__).exception("An order failed.")
            result = _failure(error)
            if not _leaves_workers_sound(result, group):
                ray.get(relay.lose.remote(crew, result))
                raise
        if isinstance(result, Failure):
            bench.clear()
            gc.collect()
            torch.cuda.empty_cache()


def _is_lost_peer(error: Exception) -> bool:
    """Gloo reports a broken connection as a plain RuntimeError."""
    by_gloo = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    return by_gloo or isinstance(error, torch.distributed.DistError)


def _failure(error: Exception) -> Failure:
    if isinstance(error, Diverged):
        return Failure("diverged", str(error))
    if isinstance(error, InputError | StudyError):
        return Failure("input" if isinstance(error, InputError) else "study", str(error))
    if isinstance(error, OSError):
        return Failure("study", f"A worker could not use its storage ({cause(error)}).")
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return Failure("memory", f"Out of memory; try a smaller batch ({cause(error)}).")
    return Failure("error", cause(error))


def _leaves_workers_sound(failure: Failure, group: WorkerGroup) -> bool:
    """Otherwise the crew is replaced: peers may be stuck in a collective, or CUDA unusable."""
    alone = group.size == 1 and (failure.kind == "memory" or group.device.type == "cpu")
    return alone or failure.kind == "diverged"
