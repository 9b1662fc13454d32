"""A pool of worker groups, each one Ray Train run, that follows the cluster's capacity."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study import cluster
from study.cluster.client import Client
from study.cluster.connection import autoscalers_report, connected, is_callers_ray, live_nodes
from study.cluster.dispatcher import Dispatcher
from study.cluster.failure import Failure
from study.cluster.layout import Layout, await_layout
from study.cluster.supervisor import Supervisor
from study.errors import StudyError, cause
from study.logs import note
from study.settings.sections.search import SearchSettings

MOST_GROUPS = 256
SECONDS_BETWEEN_COUNTS = 1

_LOGGER = logging.getLogger(__name__)


@contextmanager
def open_pool(
    search: SearchSettings,
    most_groups: int,
    say: Callable[[str], None],
    setup: Callable[[], Any] = lambda: None,
) -> Iterator["Pool"]:
    """Start or join Ray. Each worker calls `setup` once, and its tasks find that as `shared`."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # In a caller's Ray, which lives on, a group that is cut short would keep its resources.
        seconds_to_stop = 60 if is_callers_ray() else 1
        stack.enter_context(connected())
        pool = Pool(await_layout(search, min(most_groups, MOST_GROUPS), say), setup, scratch, say)
        stack.callback(pool.close, seconds_to_stop)
        try:
            yield pool
        except RayError as error:
            raise _ray_failed(error).as_error() from error


class Pool(Client):
    def __init__(
        self, layout: Layout, setup: Callable[[], Any], scratch: str, say: Callable[[str], None]
    ) -> None:
        super().__init__(_on_this_node(Dispatcher, max_concurrency=100_000).remote())
        self.layout, self._say = layout, say
        config = {"dispatcher": self.dispatcher, "setup": ray.put(setup)}
        supervisor = _on_this_node(Supervisor, max_concurrency=layout.most_groups)
        self._supervisor = supervisor.remote(layout, scratch, config, bool(cluster.address()))
        self._runs: list[ray.ObjectRef] = []
        self._fit = -1
        self._resize()
        self._closing = threading.Event()
        self._follower = threading.Thread(target=self._follow_the_cluster, daemon=True)
        self._follower.start()

    def capacity(self) -> int:
        """How many tasks can run at once, or 1 while the cluster has no room."""
        return max(1, self._fit)

    def cancel(self) -> None:
        """Fail every task, now and from here on."""
        self.dispatcher.close.remote(Failure("study", "The study has stopped."))

    def close(self, seconds: float) -> None:
        """Groups that are still starting get `seconds` to stop, and end with the supervisor."""
        self._closing.set()
        # Ray ends the whole process if a thread is inside it when the driver disconnects.
        self._follower.join(10)
        with suppress(RayError):
            self._show_notes(timeout=5)
            busy, present = ray.get(self.dispatcher.shut_down.remote(), timeout=5)
            _LOGGER.info("Worker groups were busy for %.1f s of %.1f s.", busy, present)
        if self._runs:
            ray.wait(self._runs, num_returns=len(self._runs), timeout=seconds)
        ray.kill(self._supervisor)
        ray.kill(self.dispatcher)

    def _follow_the_cluster(self) -> None:
        try:
            while not self._closing.wait(SECONDS_BETWEEN_COUNTS):
                # Raises if the supervisor has died.
                ray.get(ray.wait(self._runs, timeout=0)[0] if self._runs else [])
                self._resize()
                self._show_notes()
                if not self._fit:
                    autoscalers_report()  # Raises if no node can ever come.
        except StudyError as error:
            self.dispatcher.close.remote(Failure.of(error))
        except Exception as error:  # Tasks would otherwise wait for ever.
            self.dispatcher.close.remote(_ray_failed(error))

    def _show_notes(self, timeout: float | None = None) -> None:
        for text in ray.get(self.dispatcher.take_notes.remote(), timeout=timeout):
            note(text)

    def _resize(self) -> None:
        fit = self.layout.groups_on(live_nodes())
        while len(self._runs) < (self.layout.most_groups if self.layout.scales else fit):
            self._runs.append(self._supervisor.run_group.remote())
        if fit != self._fit:
            self._say(f"Device      {self.layout.describe(fit)}{', waiting for nodes' * (not fit)}")
        self._fit = fit


def _ray_failed(error: Exception) -> Failure:
    return Failure("study", f"Ray failed ({cause(error)}). Run the command again to resume.")


def _on_this_node(actor: type, **options: Any) -> Any:
    """Beside the driver, so that it is never preempted without it."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(actor).options(num_cpus=0, scheduling_strategy=here, **options)
