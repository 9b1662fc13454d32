"""Works out how many trials fit on the cluster, and what each asks of it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from ray.util.placement_group import placement_group, remove_placement_group

from study import cluster
from study.cluster.connection import Node, live_nodes, nodes_are_coming
from study.errors import InputError
from study.settings.sections.search import SearchSettings

# A worker's own torch, and the helper processes that Ray Train starts for it.
BYTES_PER_CPU_WORKER = 2 << 30


@dataclass(frozen=True)
class Layout:
    """What each worker group asks of the cluster."""

    workers: int
    gpus: float
    threads: int
    most_groups: int
    scales: bool = False
    """Whether to ask for groups that do not fit yet, so that an autoscaler adds nodes."""

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {"CPU": self.threads}

    def groups_on(self, nodes: list[Node]) -> int:
        if self.gpus:
            slots = sum(int(n.get("GPU", 0)) * math.floor(1 / self.gpus + 1e-6) for n in nodes)
        else:
            slots = sum(int(node.get("CPU", 0)) // self.threads for node in nodes)
        return min(self.most_groups, slots // self.workers)

    def describe(self, groups: int) -> str:
        device = f"{self.gpus:g} GPU" if self.gpus else f"CPU, {_count(self.threads, 'thread')}"
        return f"{groups} × {_count(self.workers, 'worker')} ({device} each)"


def plan_layout(search: SearchSettings, most_groups: int, nodes: list[Node], local: bool) -> Layout:
    gpus = search.gpus_per_worker
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes))
    workers, most = (
        search.workers_per_trial,
        min(most_groups, search.concurrent_trials or most_groups),
    )
    threads = 1
    if not gpus:
        if local and not search.concurrent_trials:
            memory = sum(node.get("memory", 0) for node in nodes)
            most = min(most, max(1, int(memory // BYTES_PER_CPU_WORKER) // workers))
        # Cores that no further trial can use become threads.
        groups = Layout(workers, 0, 1, most).groups_on(nodes)
        while groups and Layout(workers, 0, threads + 1, most).groups_on(nodes) == groups:
            threads += 1
    return Layout(workers, gpus, threads, most, bool(search.concurrent_trials) and not local)


def await_layout(search: SearchSettings, most_groups: int, say: Callable[[str], None]) -> Layout:
    """A layout with room for a trial, now or once nodes have joined. Ray would wait for ever."""
    local = not cluster.address()
    patience = 0 if local else search.node_wait_seconds
    deadline, demand = time.monotonic() + patience, None
    try:
        while True:
            nodes = live_nodes()
            layout = plan_layout(search, most_groups, nodes, local)
            if layout.groups_on(nodes):
                return layout
            kind = "GPU" if layout.gpus else "CPU"
            shortfall = (
                f"A trial needs {_count(layout.workers * (layout.gpus or 1), kind)} "
                f"(search.workers_per_trial: {layout.workers}, search.gpus_per_worker: "
                f"{layout.gpus:g}), but Ray has {_count(sum(n.get(kind, 0) for n in nodes), kind)}"
            )
            if not local and nodes_are_coming():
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
