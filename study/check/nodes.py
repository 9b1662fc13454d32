"""Checks every node of a Ray cluster, the storage that they share, and a collective across them."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.check import machine, storage
from study.check.findings import Failed, Finding, NotUsed, expect, run_check
from study.cluster.connection import connected
from study.cluster.pool import open_pool
from study.cluster.worker import Worker
from study.settings.sections.search import SearchSettings
from study.store.checkpoints import Checkpoints

# The collective has what the nodes leave of the whole.
SECONDS_FOR_NODES, SECONDS_IN_ALL = 120, 165


def check_cluster(checkpoints: Checkpoints, facts: dict[str, Any]) -> Iterator[Finding]:
    """Each node's facts are added to `facts`."""
    with connected():
        nodes = [node for node in ray.nodes() if node["Alive"]]
        deadline = time.monotonic() + SECONDS_FOR_NODES
        answers = [_start(node, number, checkpoints) for number, node in enumerate(nodes, 1)]
        for number, (node, answer) in enumerate(zip(nodes, answers, strict=True), 1):
            name, found = f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})", list[Finding]()
            yield run_check(name, "node", partial(_await, answer, deadline, found, facts, name))
            for finding in found:
                if (finding.check, finding.status) == ("storage", "passed"):  # And the way back.
                    finding = run_check("", "storage", partial(storage.load, checkpoints, number))
                yield replace(finding, where=f"{name} {finding.where}".strip())
        left = deadline - SECONDS_FOR_NODES + SECONDS_IN_ALL - time.monotonic()
        resources = [node["Resources"] for node in nodes]
        yield run_check("cluster", machine.COLLECTIVE, partial(_collective, resources, left))


def _start(node: dict[str, Any], number: int, checkpoints: Checkpoints) -> Any:
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    gpus, cpus = (node["Resources"].get(kind, 0) for kind in ("GPU", "CPU"))
    task = ray.remote(num_cpus=0, num_gpus=gpus, max_calls=1, max_retries=0)(_check_node)
    return task.options(scheduling_strategy=here).remote(checkpoints, number, gpus, cpus)


def _check_node(
    checkpoints: Checkpoints, number: int, gpus: float, cpus: float
) -> tuple[dict[str, Any], list[Finding]]:
    def exchange() -> str:
        detail = storage.load(checkpoints, 0)
        storage.save(checkpoints, number)
        return detail

    found = [run_check("", "storage", exchange)]
    if gpus or cpus:  # A head that has neither runs no trial.
        found += machine.check_machine(gpus=int(gpus))
    return machine.facts(), found


def _await(
    answer: Any, deadline: float, found: list[Finding], facts: dict[str, Any], name: str
) -> str:
    if not ray.wait([answer], timeout=max(0, deadline - time.monotonic()))[0]:
        ray.cancel(answer, force=True)
        raise Failed(f"no answer in {SECONDS_FOR_NODES} s. Other work may hold its GPUs")
    facts[name], findings = ray.get(answer)
    found += findings
    own, theirs = machine.facts()["versions"], facts[name]["versions"]
    detail = ", ".join(f"{each} {theirs[each]}" for each in ("study", "torch", "timm"))
    expect(own["study"] == theirs["study"], f"{detail}, but the driver has study {own['study']}")
    return detail


def _collective(nodes: list[dict[str, float]], seconds: float) -> str:
    """One worker group, started as a study starts it: on every GPU, or else one worker a node."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    workers = gpus or sum("CPU" in node for node in nodes)
    if workers < 2:
        raise NotUsed("it takes two GPUs, or two nodes")
    search = SearchSettings(workers_per_trial=workers, gpus_per_worker=min(gpus, 1))
    with open_pool(search, 1, lambda text: None) as pool:
        try:
            answers = pool.submit(_on_worker).result(seconds)
        except TimeoutError:
            raise Failed(
                f"{workers} workers did not start and meet in {seconds:.0f} s. "
                "Check that they are free, the firewall, and NCCL_SOCKET_IFNAME"
            ) from None
    return f"{answers[0][0]}, on {len({node for _, node in answers})} of {len(nodes)} nodes"


def _on_worker(worker: Worker) -> tuple[str, str]:
    return machine.collective(worker.group), ray.get_runtime_context().get_node_id()
