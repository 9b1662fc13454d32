"""A pool of local processes that never outlives its parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from study.errors import StudyError


@contextmanager
def process_pool(
    count: int, method: str, when_killed: str, start: Callable[[], None] | None = None
) -> Iterator[ProcessPoolExecutor]:
    """Each process calls `start` first. `when_killed` is the error if one of them dies."""
    context = multiprocessing.get_context(method)
    lifeline, parent_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start, (start, lifeline, parent_end))
    try:
        yield pool
    except BrokenProcessPool:
        raise StudyError(when_killed) from None
    except BaseException:
        parent_end.close()  # Work under way is not waited for.
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        parent_end.close()


def _start(start: Callable[[], None] | None, lifeline: Any, parent_end: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent_end.close()
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    if start:
        start()


def _exit_with_parent(lifeline: Any) -> None:
    """The pipe ends when the parent closes it or dies, even by SIGKILL."""
    lifeline.poll(None)
    os._exit(0)
