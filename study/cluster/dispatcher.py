"""The actor that hands each task to a free worker group, and to another if that one is lost.

Tasks and results pass through as bytes, so this process never has to import torch.
"""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

import ray
from ray.util.placement_group import PlacementGroup, remove_placement_group

from study.cluster.failure import Failure

MOST_DEATHS_ON_ONE_TASK = 5
# Long enough for Ray Train to notice all the groups that one event has killed.
SECONDS_AFTER_A_DEATH = 3

Outcome = list[bytes] | Failure
"""Each worker's pickled result, or why there are none."""


@dataclass
class _Group:
    queues: list[asyncio.Queue[bytes | None]]
    nodes: dict[int, str] = field(default_factory=dict)
    results: dict[int, bytes | Failure] = field(default_factory=dict)
    affinity: Hashable = None
    busy: bool = False
    lost: Failure | str | None = None
    """A failure if the task is to blame, or else how the workers died."""
    joined: float = field(default_factory=time.monotonic)

    @property
    def is_free(self) -> bool:
        return len(self.nodes) == len(self.queues) and not self.lost and not self.busy


class Dispatcher:
    def __init__(self) -> None:
        self.groups: dict[str, _Group] = {}
        self.placements: dict[str, PlacementGroup] = {}
        self.released: set[Hashable] = set()
        self.closed: Failure | None = None
        self.changed = asyncio.Condition()
        self.notes: list[str] = []
        self.busy_seconds = self.group_seconds = 0.0

    # What clients call.

    async def run(self, task: bytes, affinity: Hashable) -> Outcome:
        """Tasks with one affinity share a group, which takes no others until it is released."""
        deaths: list[set[str]] = []
        while group := await self._acquire(affinity):
            for queue in group.queues:
                queue.put_nowait(task)
            started = time.monotonic()
            outcome = await self._collect(group)
            self.busy_seconds += time.monotonic() - started
            if outcome is not None:
                return outcome
            await asyncio.sleep(SECONDS_AFTER_A_DEATH)
            # A death counts against the task only if its nodes live on, unlike in a preemption.
            alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
            deaths = [nodes for nodes in [*deaths, set(group.nodes.values())] if nodes <= alive]
            if len(deaths) > MOST_DEATHS_ON_ONE_TASK:
                return Failure(
                    "memory",
                    f"Its workers died {len(deaths)} times in a row on live nodes, most likely "
                    f"for lack of memory. The last time: {group.lost}",
                )
        return self.closed or Failure("study", f"The workers of {affinity} were released.")

    async def release(self, affinity: Hashable) -> None:
        """For good, so that a task that is still on its way cannot reserve a group again."""
        self.released.add(affinity)
        for group in self.groups.values():
            if group.affinity == affinity:
                group.affinity = None
        await self._notify()

    async def take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    async def close(self, failure: Failure) -> None:
        """Stop all workers, and answer every task with `failure`."""
        self.closed = self.closed or failure
        for name in list(self.groups):
            await self.lose(name, self.closed)
        await self._notify()

    async def shut_down(self) -> tuple[float, float]:
        """Also ends busy workers, and frees resources that Ray would hold until the job ends.

        Returns the seconds that groups spent on tasks, and those for which they were there.
        """
        await self.close(Failure("study", "The pool has shut down."))
        for name in list(self.placements):
            await self.remove(name, "shut down")
        return self.busy_seconds, self.group_seconds

    # What workers call.

    async def join(
        self, name: str, size: int, rank: int, node: str, placement: PlacementGroup
    ) -> None:
        group = self.groups.setdefault(name, _Group([asyncio.Queue() for _ in range(size)]))
        group.nodes[rank] = node
        self.placements[name] = placement
        await self._notify()

    async def next_task(self, name: str, rank: int, result: bytes | Failure | None) -> bytes | None:
        """Takes the last task's result, and waits for the next task. None means stop."""
        if self.closed or not (group := self.groups.get(name)):
            return None
        if result is not None:
            group.results[rank] = result
            await self._notify()
        return await group.queues[rank].get()

    async def note(self, text: str) -> None:
        self.notes.append(text)

    async def lose(self, name: str, reason: Failure | str) -> None:
        if group := self.groups.pop(name, None):
            group.lost = reason
            self.group_seconds += time.monotonic() - group.joined
            for queue in group.queues:
                queue.put_nowait(None)
            await self._notify()

    # What the supervisor calls.

    async def remove(self, name: str, reason: str) -> bool:
        """Free the resources of a group whose run has ended. True if its workers had joined."""
        await self.lose(name, reason)
        if placement := self.placements.pop(name, None):
            remove_placement_group(placement)
        return placement is not None

    async def is_closed(self) -> bool:
        return self.closed is not None

    async def _acquire(self, affinity: Hashable) -> _Group | None:
        def choose() -> _Group | None:
            own = [group for group in self.groups.values() if group.affinity == affinity]
            unreserved = [group for group in self.groups.values() if group.affinity is None]
            return next((group for group in own or unreserved if group.is_free), None)

        def is_cancelled() -> bool:
            return bool(self.closed) or affinity in self.released

        async with self.changed:
            await self.changed.wait_for(lambda: is_cancelled() or choose())
            if is_cancelled() or not (group := choose()):
                return None
            group.affinity, group.busy, group.results = affinity, True, {}
            return group

    async def _collect(self, group: _Group) -> Outcome | None:
        async with self.changed:
            await self.changed.wait_for(
                lambda: group.lost or len(group.results) == len(group.queues)
            )
            group.busy = False
            self.changed.notify_all()
        if group.lost:
            return group.lost if isinstance(group.lost, Failure) else None
        results = [group.results[rank] for rank in sorted(group.results)]
        failures = [result for result in results if isinstance(result, Failure)]
        return failures[0] if failures else [r for r in results if isinstance(r, bytes)]

    async def _notify(self) -> None:
        async with self.changed:
            self.changed.notify_all()
