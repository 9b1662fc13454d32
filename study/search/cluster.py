"""Starts or joins Ray, and works out how many trials fit on it."""

import logging
import math
import os
import signal
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.placement_group import placement_group, remove_placement_group

from study.errors import InputError, cause, redact
from study.settings.schema import SearchSettings

Node = dict[str, float]

# A worker's own torch, and the helper processes that Ray Train starts for it.
BYTES_PER_CPU_WORKER = 2 << 30


def cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


@contextmanager
def connected() -> Iterator[None]:
    address = cluster_address()
    if address and address != "auto":
        _check_reachable(address)
    warnings.filterwarnings("ignore", module=r"ray\.")
    for name in ("ray", "ray.train", "ray.tune"):
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        try:
            with _native_output_dropped():
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    configure_logging=False,
                )
        except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            if not address:
                raise
            raise InputError(f"RAY_ADDRESS: cannot join {address} ({cause(error)}).") from None
        signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in place.
        yield
    finally:
        ray.shutdown()


@contextmanager
def _native_output_dropped() -> Iterator[None]:
    """Until it has a log file, Ray's C++ core writes straight to the terminal."""
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        for stream in kept:
            os.dup2(nowhere, stream)
        yield
    finally:
        for stream, original in kept.items():
            os.dup2(original, stream)
            os.close(original)
        os.close(nowhere)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise InputError(
            f"RAY_ADDRESS: {redact(address)} must be `auto` or the head's HOST:PORT, such as "
            "head:6379. Run the command on a node of the cluster, or with `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"RAY_ADDRESS: nothing answers at {address} ({cause(error)}). "
            "Unset it to run on this machine."
        ) from None


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _nodes_are_coming() -> bool:
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    return bool(status.pending_launches or status.pending_nodes)


@dataclass(frozen=True)
class Layout:
    """What each crew, the workers of one trial, asks of the cluster."""

    workers: int
    gpus: float
    threads: int
    most_crews: int
    scales: bool = False
    """Whether to ask for crews that do not fit yet, so that an autoscaler adds nodes."""

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {"CPU": self.threads}

    def crews_on(self, nodes: list[Node]) -> int:
        if self.gpus:
            slots = sum(int(n.get("GPU", 0)) * math.floor(1 / self.gpus + 1e-6) for n in nodes)
        else:
            slots = sum(int(node.get("CPU", 0)) // self.threads for node in nodes)
        return min(self.most_crews, slots // self.workers)

    def describe(self, crews: int) -> str:
        device = f"{self.gpus:g} GPU" if self.gpus else f"CPU, {_count(self.threads, 'thread')}"
        return f"{crews} × {_count(self.workers, 'worker')} ({device} each)"


def plan_layout(search: SearchSettings, most_crews: int, nodes: list[Node], local: bool) -> Layout:
    gpus = search.gpus_per_worker
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes))
    workers, most = (
        search.workers_per_trial,
        min(most_crews, search.concurrent_trials or most_crews),
    )
    threads = 1
    if not gpus:
        if local and not search.concurrent_trials:
            memory = sum(node.get("memory", 0) for node in nodes)
            most = min(most, max(1, int(memory // BYTES_PER_CPU_WORKER) // workers))
        # Cores that no further trial can use become threads.
        crews = Layout(workers, 0, 1, most).crews_on(nodes)
        while crews and Layout(workers, 0, threads + 1, most).crews_on(nodes) == crews:
            threads += 1
    return Layout(workers, gpus, threads, most, bool(search.concurrent_trials) and not local)


def await_layout(search: SearchSettings, most_crews: int, say: Callable[[str], None]) -> Layout:
    """A layout with room for a trial, now or once nodes have joined. Ray would wait for ever."""
    local = not cluster_address()
    patience = 0 if local else search.node_wait_seconds
    deadline, demand = time.monotonic() + patience, None
    try:
        while True:
            nodes = live_nodes()
            layout = plan_layout(search, most_crews, nodes, local)
            if layout.crews_on(nodes):
                return layout
            kind = "GPU" if layout.gpus else "CPU"
            shortfall = (
                f"A trial needs {_count(layout.workers * (layout.gpus or 1), kind)} "
                f"(search.workers_per_trial: {layout.workers}, search.gpus_per_worker: "
                f"{layout.gpus:g}), but Ray has {_count(sum(n.get(kind, 0) for n in nodes), kind)}"
            )
            if not local and _nodes_are_coming():
                deadline = time.monotonic() + patience
            elif time.monotonic() >= deadline:
                raise InputError(
                    f"{shortfall}{' and no node is starting' * (not local)}. Ask for less."
                )
            if not demand:
                say(f"{shortfall}. Waiting for nodes to join.")
                # An autoscaler adds nodes only for a request that is waiting.
                demand = placement_group([layout.resources] * layout.workers)
            time.sleep(0.5)
    finally:
        if demand:
            remove_placement_group(demand)


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' * (number != 1)}"
