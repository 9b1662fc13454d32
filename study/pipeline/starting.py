"""Starts a local Ray while torch is imported, since each takes seconds."""

import importlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from study import cluster
from study.imports import heavy_imports
from study.store.resuming import Launch
from study.store.summary import SUMMARY


@contextmanager
def ray_started_early(launch: Launch) -> Iterator[None]:
    """Not for a study that has a result, which may have nothing left to do."""
    with ExitStack() as stack:
        if not cluster.address() and not (launch.folder / SUMMARY).exists():
            with heavy_imports(), ThreadPoolExecutor(1) as thread:
                # What both threads need comes first, or one could meet a half-imported module.
                import pandas  # noqa: F401

                from study.cluster.connection import connected

                imported = thread.submit(importlib.import_module, "study.training.inputs")
                # Planning has pools of its own, whose workers must be gone before the next.
                stack.enter_context(connected(for_one_pool=not launch.needs_plan))
                imported.result()
        yield
