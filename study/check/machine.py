"""Checks one machine: its CPU in this process, and then all its GPUs at once, each in its own."""

import multiprocessing
import os
import platform
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil
import torch

import study
from study.check import correctness, problems, speed
from study.check.findings import Finding, NotUsed, expect, run_check
from study.environment import environment
from study.models.gpus import gpus_present, why_unusable
from study.models.hardware import describe, keep_freed_memory
from study.training.distributed import WorkerGroup

SECONDS_FOR_GPUS, SECONDS_TO_MEET = 80, 30
COLLECTIVE, COMPILING = "collective", "torch.compile"

CHECKS: dict[str, Callable[[torch.device], str]] = {
    "lean ViT": correctness.lean_pass,
    "16-bit ViT": partial(correctness.low_precision, problems.VIT),
    "16-bit ConvNet": partial(correctness.low_precision, problems.CONVNET),
    "memory": correctness.memory,
    "training": correctness.training,
    "resuming": correctness.resuming,
    "attacks": correctness.attacks,
    "exact answer": correctness.exact_answer,
    "training speed": speed.training_speed,
    "evaluation speed": speed.evaluation_speed,
}
GPU_CHECKS = {"CUDA graphs": correctness.cuda_graphs, **CHECKS}


def facts() -> dict[str, Any]:
    """What a bug report needs."""
    switches = (name for name in os.environ if name.startswith(("CUDA_VISIBLE", "NCCL_", "GLOO_")))
    return {
        "versions": {"study": study.__version__, "python": platform.python_version()}
        | {name: version(name) for name in ("torch", "timm", "numpy", "pyautoattack")}
        | {"cuda": torch.version.cuda, "hip": torch.version.hip},
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "environment": {name: os.environ[name] for name in switches},
    }


def check_machine(gpus: int | None = None) -> Iterator[Finding]:
    """`gpus` is how many a cluster counts here. It will send trials to each, so each must work."""
    keep_freed_memory()
    yield from check_device(torch.device("cpu"))
    usable = []
    for index in range(count := gpus_present() if gpus is None else gpus):
        if reason := why_unusable(index):
            yield Finding(f"cuda:{index}", "device", "failed" if gpus else "not used", reason)
        else:
            usable.append(torch.device("cuda", index))
    if not count and gpus is None:
        yield Finding("cuda", "device", "not used", f"no GPU is visible ({why_unusable(0)})")
    found = check_side_by_side(usable, GPU_CHECKS, SECONDS_FOR_GPUS)
    yield from sorted(found, key=lambda finding: (len(finding.where), finding.where))


def check_device(device: torch.device, checks: dict[str, Any] = CHECKS) -> Iterator[Finding]:
    for name, check in {"device": describe, **checks}.items():
        yield run_check(str(device), name, partial(check, device))


def collective(group: WorkerGroup) -> str:
    """Two steps of data-parallel training must leave every worker with the same weights."""
    group.meet(SECONDS_TO_MEET)
    trainer = problems.new_trainer(group, {"train.batch_size": 4 * group.size})
    trainer.take_step(), trainer.take_step()
    weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach().double()
    alike = torch.equal(group.sum(weights) / group.size, weights.cpu())
    return expect(
        alike, f"{group.size} workers trained to {'the same' if alike else 'other'} weights"
    )


def check_side_by_side(
    devices: list[torch.device], checks: dict[str, Any], seconds: float
) -> Iterator[Finding]:
    """A process that crashes or hangs fails the check that it was in."""
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    pending: dict[Any, tuple[str, list[str]]] = {}
    processes = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank, device in enumerate(devices):
                group, own = WorkerGroup(device, rank, len(devices)), dict(checks)
                own[COLLECTIVE] = partial(_local_collective, group, Path(folder, "store"))
                if device.type == "cuda" and not rank:  # Last, and once, since it is slow.
                    own[COMPILING] = correctness.compiling
                reader, writer = context.Pipe(duplex=False)
                processes.append(context.Process(target=_report, args=(device, own, writer)))
                processes[-1].start()
                writer.close()
                pending[reader] = str(device), ["device", *own]
            yield from _collect(pending, deadline)
        finally:
            for process in processes:
                process.kill()
                process.join()


def _collect(pending: dict[Any, tuple[str, list[str]]], deadline: float) -> Iterator[Finding]:
    """`pending` has each process's pipe, with its device and the checks that are still to come."""
    while pending:
        ready: list[Any] = wait(list(pending), max(0, deadline - time.monotonic()))
        if not ready:
            break
        for reader in ready:
            where, names = pending[reader]
            try:
                yield reader.recv()
                names.pop(0)
            except EOFError:
                yield Finding(where, names[0], "failed", "its process died")
                names.clear()
            if not names:
                del pending[reader]
    for where, (name, *_) in pending.values():
        yield Finding(where, name, "not used" if name == COMPILING else "failed", "out of time")


def _report(device: torch.device, checks: dict[str, Any], pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends it.
    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    for finding in check_device(device, checks):
        pipe.send(finding)
    time.sleep(600)  # Leaving would break a collective that its peers are still in.


def _local_collective(group: WorkerGroup, store: Path, device: torch.device) -> str:
    if group.size == 1:
        raise NotUsed("there is no other GPU")
    loopback = next(name for name in psutil.net_if_addrs() if name.lower().startswith("lo"))
    with environment({"NCCL_SOCKET_IFNAME": loopback, "GLOO_SOCKET_IFNAME": loopback}):
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, store.as_uri(), world_size=group.size, rank=group.rank
        )
        return collective(group)
