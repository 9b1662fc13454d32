"""Kills a local Ray's processes if the driver is killed. Ray's agents would linger for a minute."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def reaping(processes: set[psutil.Process]) -> Iterator[None]:
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


if __name__ == "__main__":
    # Looked up now, so that psutil can tell them from later processes with the same ids.
    doomed = [process for process in psutil.process_iter() if str(process.pid) in sys.argv[1:]]
    sys.stdin.read()  # It ends when the driver closes it, or dies.
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
