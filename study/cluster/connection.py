"""Starts or joins Ray."""

import logging
import os
import signal
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import ray
from ray.autoscaler.v2.sdk import get_cluster_status

from study.cluster.reaper import reaping
from study.errors import InputError, StudyError, cause, redact
from study.search import cluster_address

Node = dict[str, float]


@contextmanager
def connected() -> Iterator[None]:
    address = cluster_address()
    if address and address != "auto":
        _check_reachable(address)
    warnings.filterwarnings("ignore", module=r"ray\.")
    for name in ("ray", "ray.train", "ray.tune"):
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False
    # Reports of lost nodes and workers, with pages of their logs, have no switch of their own.
    ray._private.worker.print_to_stdstream = lambda data, ignore_prefix: None
    on_termination = signal.getsignal(signal.SIGTERM)
    others = set(psutil.Process().children(recursive=True))
    with ExitStack() as stack:
        try:
            _start(address)
            signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in place.
            if not address:
                stack.enter_context(
                    reaping(set(psutil.Process().children(recursive=True)) - others)
                )
            yield
        finally:
            ray.shutdown()


def _start(address: str | None) -> None:
    try:
        with _native_output_dropped():
            ray.init(
                address or "local",
                include_dashboard=False,
                log_to_driver=False,
                configure_logging=False,
            )
    except Exception as error:  # Ray raises anything from a plain Exception down.
        if address:
            raise InputError(f"RAY_ADDRESS: cannot join {address} ({cause(error)}).") from None
        raise StudyError(f"Ray did not start ({cause(error)}).") from None


@contextmanager
def _native_output_dropped() -> Iterator[None]:
    """Until it has a log file, Ray's C++ core writes straight to the terminal."""
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        for stream in kept:
            os.dup2(nowhere, stream)
        yield
    finally:
        for stream, original in kept.items():
            os.dup2(original, stream)
            os.close(original)
        os.close(nowhere)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise InputError(
            f"RAY_ADDRESS: {redact(address)} must be `auto` or the head's HOST:PORT, such as "
            "head:6379. Run the command on a node of the cluster, or with `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"RAY_ADDRESS: nothing answers at {address} ({cause(error)}). "
            "Unset it to run on this machine."
        ) from None


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def nodes_are_coming() -> bool:
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    return bool(status.pending_launches or status.pending_nodes)
