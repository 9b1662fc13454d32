"""A pool of local processes that never outlives its parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from study.errors import StudyError

Work = Callable[[Any], Any]

SECONDS_TO_SEND = 5

_work: Work
_outside_work: threading.Lock
"""Held while the process waits for an item or sends a result, when it must not be ended."""


@contextmanager
def process_pool(
    count: int, method: str, prepare: Callable[[], Work], when_killed: str
) -> Iterator[Callable[[Any], Future[Any]]]:
    """Yields `submit(item)`. Each process calls `prepare` once, for what it does with an item."""
    context = multiprocessing.get_context(method)
    lifeline, parent_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start, (prepare, lifeline, parent_end))
    try:
        yield lambda item: pool.submit(_do, item)
    except BrokenProcessPool:
        raise StudyError(when_killed) from None
    except BaseException:
        parent_end.close()  # Work under way is not waited for.
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        parent_end.close()


def _start(prepare: Callable[[], Work], lifeline: Any, parent_end: Any) -> None:
    global _work, _outside_work
    _outside_work = threading.Lock()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent_end.close()
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    _work = prepare()
    _outside_work.acquire()


def _exit_with_parent(lifeline: Any) -> None:
    """The pipe ends when the parent closes it or dies, even by SIGKILL."""
    lifeline.poll(None)
    # Half a result would leave a living parent waiting for the rest.
    _outside_work.acquire(timeout=SECONDS_TO_SEND)
    os._exit(0)


def _do(item: Any) -> Any:
    _outside_work.release()
    try:
        return _work(item)
    finally:
        _outside_work.acquire()
