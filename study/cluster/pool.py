"""Keeps Ray Train runs alive, so that trials and evaluations never wait for a worker to start."""

import pickle
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch import nn

from study.cluster import connection as cluster
from study.cluster.dispatcher import Failure, Outcome, Relay
from study.cluster.layout import Layout, await_layout
from study.cluster.supervisor import Keeper
from study.errors import InputError, StudyError, cause
from study.evaluation.attacker import Batch, BatchResult
from study.evaluation.workers import Workers
from study.search.tasks import Advanced, AttackBatch, Workbench
from study.settings.sections.search import SearchSettings

MOST_CREWS = 256


def _as_error(failure: Failure) -> Exception:
    return (InputError if failure.kind == "input" else StudyError)(failure.message)


def advanced(outcome: Outcome) -> Advanced | Failure:
    """The reply to `Advance`. A failure that is not the trial's own is raised."""
    if not isinstance(outcome, Failure):
        return pickle.loads(outcome[0])
    if outcome.kind in ("input", "study"):
        raise _as_error(outcome)
    return outcome


class Crews:
    """A crew is one Ray Train run: the workers that carry out one order at a time."""

    def __init__(
        self, layout: Layout, bench: Workbench, scratch: str, say: Callable[[str], None]
    ) -> None:
        self.layout, self.scratch, self.say = layout, scratch, say
        self.relay_name = f"relay-{uuid.uuid4().hex}"
        self.relay = _beside_the_driver(
            Relay, name=self.relay_name, max_concurrency=100_000
        ).remote()
        config = {"relay": self.relay, "bench": ray.put(bench)}
        self._keeper = _beside_the_driver(Keeper, max_concurrency=layout.most_crews).remote(
            layout, scratch, config
        )
        self._kept: list[ray.ObjectRef] = []
        self._fit, self._counted_at = -1, -np.inf
        self.capacity()

    def capacity(self) -> int:
        """How many orders can run at once, or 1 while there is no room. It follows the cluster."""
        if time.monotonic() - self._counted_at > 1:
            # Raises if the keeper or the relay has died, since orders would then wait for ever.
            ray.get(ray.wait(self._kept, timeout=0)[0] if self._kept else [])
            fit = self.layout.crews_on(cluster.live_nodes())
            while len(self._kept) < (self.layout.most_crews if self.layout.scales else fit):
                self._kept.append(self._keeper.keep_one_crew.remote())
            if fit != self._fit:
                waiting = ", waiting for nodes" * (not fit)
                self.say(f"Device      {self.layout.describe(fit)}{waiting}")
            self._fit, self._counted_at = fit, time.monotonic()
        return max(1, self._fit)

    def submit(self, order: Callable[..., Any], combine: Callable[[list[Any]], Any]) -> Future[Any]:
        """Run an order on the next free crew. `combine` gets the list of its workers' results."""
        result: Future[Any] = Future()

        def deliver(reply: Future[Outcome]) -> None:
            try:
                if isinstance(outcome := reply.result(), Failure):
                    raise _as_error(outcome)
                result.set_result(combine([pickle.loads(part) for part in outcome]))
            except BaseException as error:
                result.set_exception(error)

        self.relay.run.remote(ray.cloudpickle.dumps(order)).future().add_done_callback(deliver)
        return result

    @contextmanager
    def attackers(self, model: nn.Module, sample: np.ndarray) -> Iterator[Workers]:
        subject = ray.put((model, sample))

        def submit(batch: Batch) -> Future[list[BatchResult]]:
            return self.submit(
                AttackBatch(subject, batch), lambda parts: [v for p in parts for v in p]
            )

        device = torch.device("cuda" if self.layout.gpus else "cpu")
        yield Workers(submit, self.capacity, device, self.layout.workers)

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self.relay.close.remote(Failure("study", "The study has stopped.")), timeout=5)
        # Idle crews leave at once. Busy and unplaced ones end with their keeper.
        if self._kept:
            ray.wait(self._kept, num_returns=len(self._kept), timeout=2)
        ray.kill(self._keeper)


def _beside_the_driver(actor: type, **options: Any) -> Any:
    """An actor that is never on a node that may be preempted without the driver."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(actor).options(num_cpus=0, scheduling_strategy=here, **options)


@contextmanager
def hire(
    search: SearchSettings, bench: Workbench, most_crews: int, say: Callable[[str], None]
) -> Iterator[Crews]:
    """Start or join Ray, and fill it with crews."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(cluster.connected())
        crews = Crews(await_layout(search, min(most_crews, MOST_CREWS), say), bench, scratch, say)
        stack.callback(crews.close)
        try:
            yield crews
        except ray.exceptions.RayError as error:
            raise StudyError(
                f"Ray failed ({cause(error)}). Run the command again to resume."
            ) from None


@contextmanager
def cluster_workers(
    model: nn.Module, sample: np.ndarray, count: int | None, say: Callable[[str], None]
) -> Iterator[Workers]:
    """Crews for one evaluation, outside a study."""
    with (
        hire(SearchSettings(concurrent_trials=count), Workbench(), sys.maxsize, say) as crews,
        crews.attackers(model, sample) as workers,
    ):
        yield workers
