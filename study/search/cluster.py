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


def autoscaler_nodes() -> list[Node]:
    """The cluster at its largest, if it has an autoscaler. No public call tells that."""
    config = ray._private.state.state.get_cluster_config()
    return [
        dict(group.resources)
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if 0 <= group.max_count < 4096 else 4096)
    ]


@dataclass(frozen=True)
class Layout:
    """What each crew, the workers of one trial, asks of the cluster."""

    workers: int
    gpus: float
    threads: int
    most_crews: int
    scales: bool = False
    """Whether to ask for crews that fit only once the autoscaler has added nodes."""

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


def plan_layout(
    search: SearchSettings, most_crews: int, live: list[Node], scaled: list[Node]
) -> Layout:
    """`scaled` is the cluster at the autoscaler's limit, or empty."""
    gpus = search.gpus_per_worker
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in live + scaled))
    workers, most = (
        search.workers_per_trial,
        min(most_crews, search.concurrent_trials or most_crews),
    )
    threads = 1
    if not gpus and not scaled:
        if not search.concurrent_trials and not cluster_address():
            memory = sum(node.get("memory", 0) for node in live)
            most = min(most, max(1, int(memory // BYTES_PER_CPU_WORKER) // workers))
        # Cores that no further trial can use become threads.
        crews = Layout(workers, 0, 1, most).crews_on(live)
        while crews and Layout(workers, 0, threads + 1, most).crews_on(live) == crews:
            threads += 1
    return Layout(workers, gpus, threads, most, scales=bool(scaled))


def await_layout(search: SearchSettings, most_crews: int, say: Callable[[str], None]) -> Layout:
    """A layout that the cluster can meet, now or by scaling up. Ray would wait for ever."""
    patience = search.node_wait_seconds if cluster_address() else 0
    deadline, announced = time.monotonic() + patience, False
    while True:
        live, scaled = live_nodes(), autoscaler_nodes()
        layout = plan_layout(search, most_crews, live, scaled)
        if layout.crews_on(live) or layout.crews_on(scaled):
            return layout
        kind = "GPU" if layout.gpus else "CPU"
        there = max(sum(node.get(kind, 0) for node in nodes) for nodes in (live, scaled))
        shortfall = (
            f"A trial needs {_count(layout.workers * (layout.gpus or 1), kind)} "
            f"(search.workers_per_trial: {layout.workers}, search.gpus_per_worker: "
            f"{layout.gpus:g}), but Ray has {'at most ' * bool(scaled)}{_count(there, kind)}."
        )
        if scaled or time.monotonic() >= deadline:
            raise InputError(f"{shortfall} Ask for less, or add nodes.")
        if not announced:
            say(f"{shortfall} Waiting up to {patience:g} s for nodes to join.")
            announced = True
        time.sleep(0.5)


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' * (number != 1)}"
