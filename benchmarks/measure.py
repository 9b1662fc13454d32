"""Runs commands, and measures their time and memory."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float
    """Of the whole process tree, with shared pages counted once."""
    output: str


def python(*arguments: object, sample_seconds: float | None = None) -> Measured:
    """Memory is sampled only on request, since reading it takes time from the command."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while sample_seconds and process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))
                process.wait(sample_seconds)
        process.wait()
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{text}")
    return Measured(seconds, peak / 2**20, text)


def seconds(work: Callable[[], object]) -> float:
    import torch  # The benchmarks of whole commands do without it.

    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def overrides(settings: dict[str, object]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def spread(values: list[float], digits: int = 2) -> str:
    """The median, then the least and the most."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
