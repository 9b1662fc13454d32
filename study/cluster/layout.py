"""Works out how many trials fit on the cluster, and what each asks of it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ray.util.placement_group import placement_group, remove_placement_group

from study import cluster
from study.cluster.connection import Node, live_nodes, nodes_are_coming
from study.cluster.probing import unusable_gpus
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
    unusable: tuple[Any, ...] = ()
    """An idle actor for each GPU that torch cannot use, which keeps workers off it."""

    @property
    def resources(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {"CPU": self.threads}

    def groups_on(self, nodes: list[Node]) -> int:
        if self.gpus:
            gpus = sum(int(node.get("GPU", 0)) for node in nodes) - len(self.unusable)
            slots = gpus * math.floor(1 / self.gpus + 1e-6)
        else:
            slots = sum(int(node.get("CPU", 0)) // self.threads for node in nodes)
        return min(self.most_groups, slots // self.workers)

    def describe(self, groups: int) -> str:
        device = f"{self.gpus:g} GPU" if self.gpus else f"CPU, {_count(self.threads, 'thread')}"
        workers = f"{groups} × {_count(self.workers, 'worker')} ({device} each)"
        return f"{workers}, for {_count(groups, 'trial')} at a time"


def plan_layout(search: SearchSettings, most_groups: int, nodes: list[Node], local: bool) -> Layout:
    gpus = search.gpus_per_worker
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes))
    workers, most = (
        search.workers_per_trial,
        min(most_groups, search.concurrent_trials or most_groups),
    )
    threads = search.threads_per_worker or 1
    if not gpus:
        if local and not search.concurrent_trials:
            memory = sum(node.get("memory", 0) for node in nodes)
            most = min(most, max(1, int(memory // BYTES_PER_CPU_WORKER) // workers))
        # Cores that no further trial can use become threads.
        groups = 0 if search.threads_per_worker else Layout(workers, 0, 1, most).groups_on(nodes)
        while groups and Layout(workers, 0, threads + 1, most).groups_on(nodes) == groups:
            threads += 1
    return Layout(workers, gpus, threads, most, bool(search.concurrent_trials) and not local)


def await_layout(search: SearchSettings, most_groups: int, say: Callable[[str], None]) -> Layout:
    """A layout with room for a trial, now or once nodes have joined. Ray would wait for ever."""
    local = not cluster.address()
    patience = 0 if local else search.node_wait_seconds
    deadline, demand = time.monotonic() + patience, None
    search, unusable = _without_unusable_gpus(search, say)
    try:
        while True:
            nodes = live_nodes()
            layout = replace(plan_layout(search, most_groups, nodes, local), unusable=unusable)
            if layout.groups_on(nodes):
                return layout
            kind = "GPU" if layout.gpus else "CPU"
            threads = (
                f", search.threads_per_worker: {layout.threads}"
                if search.threads_per_worker
                else ""
            )
            there = sum(node.get(kind, 0) for node in nodes) - len(unusable)
            shortfall = (
                f"A trial needs {_count(layout.workers * (layout.gpus or layout.threads), kind)} "
                f"(search.workers_per_trial: {layout.workers}, search.gpus_per_worker: "
                f"{layout.gpus:g}{threads}), but Ray has {_count(there, kind)}"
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


def _without_unusable_gpus(
    search: SearchSettings, say: Callable[[str], None]
) -> tuple[SearchSettings, tuple[Any, ...]]:
    """On one machine only. On a cluster a worker refuses such a GPU, which someone pays for."""
    nodes = live_nodes()
    if search.gpus_per_worker == 0 or len(nodes) > 1 or not (count := nodes[0].get("GPU")):
        return search, ()
    found = unusable_gpus()
    for gpu in found:
        say(f"Ignored     GPU {gpu.name}: {gpu.reason}.")
    if len(found) < count:
        return search, tuple(gpu.holder for gpu in found)
    if search.gpus_per_worker:
        raise InputError(
            f"search.gpus_per_worker: {search.gpus_per_worker:g} needs a GPU, but torch can use "
            f"none here: {found[0].reason}. Set it to null or 0."
        )
    return search.model_copy(update={"gpus_per_worker": 0}), ()


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' * (number != 1)}"
