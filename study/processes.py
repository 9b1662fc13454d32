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

_work: Work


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
        # Work under way is not waited for, and nor is the rest of a result that was cut short.
        parent_end.close()
        pool._result_queue._writer.close()  # type: ignore[attr-defined]
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        parent_end.close()


def _start(prepare: Callable[[], Work], lifeline: Any, parent_end: Any) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent_end.close()
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    _work = prepare()


def _exit_with_parent(lifeline: Any) -> None:
    """The pipe ends when the parent closes it or dies, even by SIGKILL."""
    lifeline.poll(None)
    os._exit(0)


def _do(item: Any) -> Any:
    return _work(item)
