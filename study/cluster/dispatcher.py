"""The actor between those who give orders and the crews that carry them out.

Orders and results pass through as bytes, so this process never has to import torch.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

import ray
from ray.util.placement_group import PlacementGroup, remove_placement_group

MOST_DEATHS_ON_ONE_ORDER = 5
# Long enough for Ray Train to notice all the crews that one event has killed.
SECONDS_AFTER_A_DEATH = 3


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "memory", "error", "input", "study"]
    """The last two are not the trial's fault, and stop the study."""
    message: str


Key = int | str
"""A trial's number, or a retraining's key."""
Outcome = list[bytes] | Failure
"""Each worker's pickled result, or why there are none."""


@dataclass
class _Crew:
    inboxes: list[asyncio.Queue[bytes | None]]
    nodes: dict[int, str] = field(default_factory=dict)
    results: dict[int, bytes | Failure] = field(default_factory=dict)
    trial: Key | None = None
    busy: bool = False
    lost: Failure | str | None = None
    """A failure if the order is to blame, or else how the workers died."""

    @property
    def ready(self) -> bool:
        return len(self.nodes) == len(self.inboxes) and not self.lost


class Relay:
    def __init__(self) -> None:
        self.crews: dict[str, _Crew] = {}
        self.places: dict[str, PlacementGroup] = {}
        self.orders: dict[Key, bytes] = {}
        self.closed: Failure | None = None
        self.changed = asyncio.Condition()

    # What workers call.

    async def join(self, name: str, size: int, rank: int, node: str, place: PlacementGroup) -> None:
        crew = self.crews.setdefault(name, _Crew([asyncio.Queue() for _ in range(size)]))
        crew.nodes[rank] = node
        self.places[name] = place
        await self._announce()

    async def next_order(
        self, name: str, rank: int, result: bytes | Failure | None
    ) -> bytes | None:
        """Hand in the last result, and wait for more work. None means leave."""
        if self.closed or not (crew := self.crews.get(name)):
            return None
        if result is not None:
            crew.results[rank] = result
            await self._announce()
        return await crew.inboxes[rank].get()

    async def lose(self, name: str, reason: Failure | str) -> None:
        if crew := self.crews.pop(name, None):
            crew.lost = reason
            for inbox in crew.inboxes:
                inbox.put_nowait(None)
            await self._announce()

    # What the keeper, the driver and Tune's trials call.

    async def disband(self, name: str, reason: str) -> bool:
        """Free the resources of a crew whose run has ended. True if its workers had joined."""
        await self.lose(name, reason)
        if place := self.places.pop(name, None):
            remove_placement_group(place)
        return place is not None

    async def book(self, trial: Key, order: bytes) -> None:
        self.orders[trial] = order

    async def advance(self, trial: Key) -> Outcome:
        """Repeat a trial's order. It stays with one crew, which has its state in memory."""
        return await self.run(self.orders[trial], trial)

    async def release(self, trial: Key) -> None:
        del self.orders[trial]
        for crew in self.crews.values():
            if crew.trial == trial:
                crew.trial = None
        await self._announce()

    async def run(self, order: bytes, trial: Key | None = None) -> Outcome:
        """Carry out an order, on another crew if its own is lost."""
        deaths: list[set[str]] = []
        while crew := await self._acquire(trial):
            for inbox in crew.inboxes:
                inbox.put_nowait(order)
            if (outcome := await self._collect(crew)) is not None:
                return outcome
            await asyncio.sleep(SECONDS_AFTER_A_DEATH)
            # A death counts against the order only if its nodes live on, unlike in a preemption.
            alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
            deaths = [nodes for nodes in [*deaths, set(crew.nodes.values())] if nodes <= alive]
            if len(deaths) > MOST_DEATHS_ON_ONE_ORDER:
                return Failure(
                    "memory",
                    f"Its workers died {len(deaths)} times in a row on live nodes, most likely "
                    f"for lack of memory. The last time: {crew.lost}",
                )
        return self.closed or Failure("study", f"Trial {trial} has ended.")

    async def is_closed(self) -> bool:
        return self.closed is not None

    async def close(self, failure: Failure) -> None:
        """Send all workers home, and answer every order with `failure`."""
        self.closed = self.closed or failure
        for name in list(self.crews):
            await self.lose(name, self.closed)
        await self._announce()

    async def _acquire(self, trial: Key | None) -> _Crew | None:
        def choose() -> _Crew | None:
            own = [crew for crew in self.crews.values() if crew.trial == trial]
            free = [crew for crew in self.crews.values() if crew.trial is None]
            return next((crew for crew in own or free if crew.ready and not crew.busy), None)

        def is_void() -> bool:
            return bool(self.closed) or (trial is not None and trial not in self.orders)

        async with self.changed:
            await self.changed.wait_for(lambda: is_void() or choose())
            if is_void() or not (crew := choose()):
                return None
            crew.trial, crew.busy, crew.results = trial, True, {}
            return crew

    async def _collect(self, crew: _Crew) -> Outcome | None:
        async with self.changed:
            await self.changed.wait_for(lambda: crew.lost or len(crew.results) == len(crew.inboxes))
            crew.busy = False
            self.changed.notify_all()
        if crew.lost:
            return crew.lost if isinstance(crew.lost, Failure) else None
        results = [crew.results[rank] for rank in sorted(crew.results)]
        failures = [result for result in results if isinstance(result, Failure)]
        return failures[0] if failures else [r for r in results if isinstance(r, bytes)]

    async def _announce(self) -> None:
        async with self.changed:
            self.changed.notify_all()
