"""The terminal: plain lines, and a progress bar that knows the time left."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, Task, TaskProgressColumn, TextColumn

# Class and file names are users' text, never markup.
console = Console(markup=False, highlight=False, emoji=False)
SECONDS_BETWEEN_LOG_LINES = 20


def say(text: str) -> None:
    console.print(text, soft_wrap=True)
    logging.getLogger("study").info(text)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class _Bars:
    """One live display for all open bars, which threads may open and close in any order."""

    def __init__(self) -> None:
        self._lock, self._shown = threading.Lock(), Progress(disable=True)

    @contextmanager
    def open(self, title: str) -> Iterator[tuple[Progress, Task]]:
        with self._lock:
            if not self._shown.tasks:
                self._shown = _display()
                self._shown.start()
            display = self._shown
            display.add_task("starting", total=1, title=title)
            task = display.tasks[-1]
        try:
            yield display, task
        finally:
            with self._lock:
                display.remove_task(task.id)
                if not display.tasks:
                    display.stop()


def _display() -> Progress:
    return Progress(
        TextColumn("{task.fields[title]}", markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=math.inf,  # Advances may be hours apart.
        disable=not console.is_terminal,
    )


_BARS = _Bars()


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(share_done, note)`. In a log file, the bar is a line now and then."""
    logged = time.monotonic()
    if not console.is_terminal:
        say(f"{title}...")

    def update(share: float, note: str) -> None:
        nonlocal logged
        now = time.monotonic()
        display.update(task.id, completed=share)
        # Rich times from the first advance, which leaves out start-up and earlier launches.
        if seconds := task.time_remaining:
            note += f", {duration(seconds)} left"
        display.update(task.id, description=note)
        if not console.is_terminal and now - logged > SECONDS_BETWEEN_LOG_LINES:
            say(f"{title}: {share:.0%}, {note}")
            logged = now

    with _BARS.open(title) as (display, task):
        yield update
