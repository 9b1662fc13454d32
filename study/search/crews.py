"""Keeps Ray Train runs alive, so that trials and evaluations never wait for a worker to start."""

import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch import nn

from study.errors import InputError, StudyError, cause
from study.robust.evaluation.attacker import Batch, Verdict
from study.robust.evaluation.workers import Workers
from study.search import cluster
from study.search.backend import NodeAwareTorchConfig
from study.search.layout import Layout, await_layout
from study.search.orders import AttackBatch, Workbench
from study.search.relay import Failure, Outcome, Relay
from study.search.worker import serve
from study.settings.schema import SearchSettings

MOST_FAILED_STARTS = 3


def as_error(failure: Failure) -> Exception:
    return (InputError if failure.kind == "input" else StudyError)(failure.message)


class Crews:
    """A crew is one Ray Train run: the workers that carry out one order at a time."""

    def __init__(
        self, layout: Layout, bench: Workbench, scratch: str, say: Callable[[str], None]
    ) -> None:
        self.layout, self.scratch, self.say = layout, scratch, say
        self.relay_name = f"relay-{uuid.uuid4().hex}"
        # Beside the driver, and so never on a node that may be preempted without it.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.relay: Any = (
            ray.remote(Relay)
            .options(
                name=self.relay_name, num_cpus=0, scheduling_strategy=here, max_concurrency=10**5
            )
            .remote()
        )
        self._bench = ray.put(bench)
        self._threads: list[threading.Thread] = []
        self._closing = threading.Event()
        self._fit, self._counted_at = -1, -np.inf
        self.capacity()

    def capacity(self) -> int:
        """How many orders can run at once, or 1 while there is no room. It follows the cluster."""
        if time.monotonic() - self._counted_at > 1:
            fit = self.layout.crews_on(cluster.live_nodes())
            while len(self._threads) < (self.layout.most_crews if self.layout.scales else fit):
                self._threads.append(threading.Thread(target=self._keep_alive, daemon=True))
                self._threads[-1].start()
            if fit != self._fit:
                self.say(
                    f"Device      {self.layout.describe(fit)}" + ", waiting for nodes" * (not fit)
                )
            self._fit, self._counted_at = fit, time.monotonic()
        return max(1, self._fit)

    def submit(self, order: Callable[..., Any], combine: Callable[[list[Any]], Any]) -> Future[Any]:
        """Run an order on the next free crew. `combine` gets the list of its workers' results."""
        result: Future[Any] = Future()

        def deliver(reply: Future[Outcome]) -> None:
            try:
                if isinstance(outcome := reply.result(), Failure):
                    raise as_error(outcome)
                result.set_result(combine([pickle.loads(part) for part in outcome]))
            except BaseException as error:
                result.set_exception(error)

        self.relay.run.remote(ray.cloudpickle.dumps(order)).future().add_done_callback(deliver)
        return result

    @contextmanager
    def attackers(self, model: nn.Module, sample: np.ndarray) -> Iterator[Workers]:
        subject = ray.put((model, sample))

        def submit(batch: Batch) -> Future[list[Verdict]]:
            return self.submit(
                AttackBatch(subject, batch), lambda parts: [v for p in parts for v in p]
            )

        device = torch.device("cuda" if self.layout.gpus else "cpu")
        yield Workers(submit, self.capacity, device, self.layout.workers)

    def close(self) -> None:
        self._closing.set()
        with suppress(ray.exceptions.RayError):
            ray.get(self.relay.close.remote(Failure("study", "The study has stopped.")), timeout=5)
        # Idle crews leave at once. Busy and unplaced ones end with the driver's connection.
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _keep_alive(self) -> None:
        failed_starts = 0
        while not self._closing.is_set():
            name = f"crew-{uuid.uuid4().hex[:12]}"
            try:
                self._trainer(name).fit()
                return
            except Exception as error:
                if self._closing.is_set():
                    return
                errors = getattr(error, "worker_failures", {}).values()
                reason = cause(next(iter(errors), error))
                killed = any(word in str(error) for word in ("died", "killed", "ActorUnavailable"))
            with suppress(ray.exceptions.RayError):
                had_joined = ray.get(self.relay.lose.remote(name, reason))
                failed_starts = 0 if had_joined or killed else failed_starts + 1
                if failed_starts == MOST_FAILED_STARTS:
                    message = (
                        f"Workers cannot start ({reason}). Is `study` installed on every node?"
                    )
                    self.relay.close.remote(Failure("study", message))
                    return
                self.say("Workers were lost. Their work goes on from its checkpoint.")

    def _trainer(self, name: str) -> Any:
        layout = self.layout
        config = {
            "relay": self.relay,
            "crew": name,
            "bench": self._bench,
            "threads": layout.threads,
        }
        options: dict[str, Any] = {
            "train_loop_config": config,
            "scaling_config": ScalingConfig(
                num_workers=layout.workers,
                use_gpu=bool(layout.gpus),
                resources_per_worker=layout.resources,
            ),
            "run_config": RunConfig(name=name, storage_path=self.scratch),
        }
        if layout.workers == 1:
            # No process group: it would be slower to start, and its store listens on every address.
            return DataParallelTrainer(serve, **options)
        return TorchTrainer(serve, torch_config=NodeAwareTorchConfig(), **options)


@contextmanager
def hire(
    search: SearchSettings, bench: Workbench, most_crews: int, say: Callable[[str], None]
) -> Iterator[Crews]:
    """Start or join Ray, and fill it with crews."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(cluster.connected())
        crews = Crews(await_layout(search, most_crews, say), bench, scratch, say)
        stack.callback(crews.close)
        try:
            yield crews
        except ray.exceptions.RayError as error:
            raise StudyError(
                f"Ray failed ({cause(error)}). Run the command again to resume."
            ) from None
