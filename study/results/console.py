"""The terminal: plain lines, and a progress bar that knows the time left."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

# Class and file names are users' text, never markup.
console = Console(markup=False, highlight=False, emoji=False)
SECONDS_BETWEEN_LOG_LINES = 20


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(share_done, note)`. In a log file, the bar is a line now and then."""
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    task = bar.add_task("starting", total=1)
    # The pace is measured from the first advance, which leaves out start-up and earlier launches.
    marks: list[tuple[float, float]] = []
    logged = time.monotonic()
    if not console.is_terminal:
        say(f"{title}...")

    def update(share: float, note: str) -> None:
        nonlocal logged
        now = time.monotonic()
        if len(marks) < 2 and (not marks or share > marks[0][1]):
            marks.append((now, share))
        elif len(marks) == 2 and share > marks[1][1] and now > marks[1][0] + 2:
            note += f", {duration((now - marks[1][0]) * (1 - share) / (share - marks[1][1]))} left"
        bar.update(task, completed=share, description=note)
        if not console.is_terminal and now - logged > SECONDS_BETWEEN_LOG_LINES:
            say(f"{title}: {share:.0%}, {note}")
            logged = now

    with bar:
        yield update
