"""Runs commands, and measures their time and memory."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float
    """Of the whole process tree, with shared pages counted once."""
    output: str


def python(
    *arguments: object,
    sample_seconds: float | None = None,
    until: Callable[[], bool] | None = None,
) -> Measured:
    """Memory is sampled only on request, since reading it takes time from the command.

    With `until`, the command is timed until that holds, and then stopped.
    """
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        sampled = started
        process, peak = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT), 0
        while process.poll() is None and not (until and until()):
            time.sleep(0.02)
            # More often at first, or a short command would end unsampled.
            pause = sample_seconds and min(sample_seconds, (sampled - started) / 4)
            if sample_seconds and time.perf_counter() > sampled + pause:
                peak, sampled = max(peak, _memory(process)), time.perf_counter()
        seconds, failed = time.perf_counter() - started, process.returncode
        failed = failed or (until and not until())
        if process.returncode is None:
            peak = max(peak, _memory(process))
            process.terminate()
            process.wait()
        output.seek(0)
        text = output.read()
    if failed:
        raise SystemExit(f"{' '.join(command)} failed:\n{text}")
    return Measured(seconds, peak / 2**20, text)


def _memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
    return total


def own_peak_bytes() -> int:
    """Not from `getrusage`, whose figure starts at the parent's size."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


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
