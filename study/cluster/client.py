"""Submits tasks to a pool. It can be sent to another process, and needs no torch."""

import pickle
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ray import cloudpickle

from study.cluster.dispatcher import Outcome
from study.cluster.failure import Failure

if TYPE_CHECKING:
    from study.cluster.worker import Worker

T = TypeVar("T")

Task = Callable[["Worker"], T | None]
"""Runs on every worker of a group. It must be safe to repeat after a worker's death."""


@dataclass
class Client:
    dispatcher: Any

    def submit(self, task: Task[T], affinity: Hashable = None) -> Future[list[T]]:
        """The workers' results by rank, without those that are None, or the task's error."""
        result: Future[list[T]] = Future()

        def deliver(reply: Future[Outcome]) -> None:
            try:
                if isinstance(outcome := _unpickled(reply.result()), Failure):
                    raise outcome.as_error()
                result.set_result(outcome)
            except BaseException as error:
                result.set_exception(error)

        self._send(task, affinity).add_done_callback(deliver)
        return result

    def attempt(self, task: Task[T], affinity: Hashable = None) -> list[T] | Failure:
        """Like `submit`, but it waits, and returns a failure instead of raising it."""
        return _unpickled(self._send(task, affinity).result())

    def release(self, affinity: Hashable) -> None:
        """No more tasks with this affinity will come, so their group is free for others."""
        self.dispatcher.release.remote(affinity)

    def _send(self, task: Task[T], affinity: Hashable) -> Future[Outcome]:
        return self.dispatcher.run.remote(cloudpickle.dumps(task), affinity).future()


def _unpickled(outcome: Outcome) -> list[Any] | Failure:
    if isinstance(outcome, Failure):
        return outcome
    return [result for result in map(pickle.loads, outcome) if result is not None]
