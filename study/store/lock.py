"""Admits one command at a time to a study folder or a model folder.

It relies only on exclusive creation and on reading a file, which NFS supports, and never compares
the clocks of two hosts: the holder keeps changing the file, and a rival watches for a change.
"""

import _thread
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from study.errors import InputError, StudyError

BEAT_SECONDS = 1.0
EXPIRY_SECONDS = 30.0
_SIZE = 512


@contextmanager
def exclusive(
    path: Path, say: Callable[[str], None], expiry: float = EXPIRY_SECONDS
) -> Iterator[None]:
    """`path`'s folder is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    holder = {
        "token": uuid.uuid4().hex,
        "host": socket.gethostname(),
        "processes": _process_table(),
        "pid": os.getpid(),
    }
    while not _create(path, holder):
        _clear_if_abandoned(path, say, expiry)
    stop, lost = threading.Event(), threading.Event()
    heart = threading.Thread(target=_beat, args=(path, holder, stop, lost), daemon=True)
    heart.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise StudyError(f"Stopped, since another driver took over {path.parent}.") from None
        raise
    finally:
        stop.set()
        heart.join()
        if _read(path).get("token") == holder["token"]:
            path.unlink()


def _process_table() -> str:
    """Process ids mean the same only on one host, and outside containers of their own."""
    namespace = Path("/proc/self/ns/pid")
    if not namespace.exists():
        return socket.gethostname()
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {namespace.readlink()}"


def _encode(holder: dict[str, Any], beat: int) -> bytes:
    # Always the same length and written in place, so that a full disk cannot stop the beat.
    return json.dumps(holder | {"beat": beat}).encode().ljust(_SIZE)


def _create(path: Path, holder: dict[str, Any]) -> bool:
    try:
        with path.open("xb") as file:
            file.write(_encode(holder, 0))
    except FileExistsError:
        return False
    return True


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _clear_if_abandoned(path: Path, say: Callable[[str], None], expiry: float) -> None:
    seen, deadline, announced = _read(path), time.monotonic() + expiry, False
    neighbour = seen.get("processes") == _process_table()
    while path.exists() and time.monotonic() < deadline:
        if neighbour and not _is_alive(seen["pid"]):
            break
        # A suspended driver on this host is silent, but not dead.
        if (now := _read(path)) != seen or (neighbour and _is_suspended(seen["pid"])):
            raise InputError(
                f"{path.parent} is in use by process {now.get('pid', '?')} on "
                f"{now.get('host', 'another host')}. Stop it first, or choose another --output."
            )
        if not announced and time.monotonic() > deadline - expiry + 2 * BEAT_SECONDS:
            say(f"The folder is locked, but its holder is silent. Waiting up to {expiry:g} s.")
            announced = True
        time.sleep(0.1)
    if _read(path) == seen:
        path.unlink(missing_ok=True)


def _status(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD


def _is_alive(pid: int) -> bool:
    return _status(pid) not in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)


def _is_suspended(pid: int) -> bool:
    return _status(pid) == psutil.STATUS_STOPPED


def _beat(path: Path, holder: dict[str, Any], stop: threading.Event, lost: threading.Event) -> None:
    beat = 0
    while not stop.wait(BEAT_SECONDS):
        beat += 1
        with suppress(OSError, ValueError), path.open("r+b") as file:
            if json.loads(file.read())["token"] != holder["token"]:
                lost.set()
                _thread.interrupt_main()
                return
            file.seek(0)
            file.write(_encode(holder, beat))
