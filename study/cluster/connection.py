"""Starts Ray, joins a cluster, or uses the Ray that the caller has started."""

import logging
import os
import signal
import socket
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import psutil
import ray
from ray._private import auto_init_hook, ray_constants
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

from study import cluster
from study.cluster.reaper import reaping
from study.environment import environment
from study.errors import InputError, StudyError, cause, redact

Node = dict[str, float]

MOST_SECONDS_OF_SILENCE = 300  # An autoscaler reports every 5 s.
_LOGGER = logging.getLogger(__name__)
_for_one_pool = threading.Event()


@contextmanager
def connected(for_one_pool: bool = False) -> Iterator[None]:
    """`for_one_pool` says that a Ray which starts here ends with the pool that follows."""
    with ExitStack() as stack:
        _log_rays_messages(stack)
        if not ray.is_initialized():
            _connect(cluster.address(), stack)
            if for_one_pool:
                stack.callback(_for_one_pool.clear)
                _for_one_pool.set()
        yield


def is_callers_ray() -> bool:
    return ray.is_initialized() and not _for_one_pool.is_set()


def _connect(address: str | None, stack: ExitStack) -> None:
    if address and address != "auto":
        _check_reachable(address)
    _keep_ray_private(local=not address, stack=stack)
    on_termination = signal.getsignal(signal.SIGTERM)
    others = set(psutil.Process().children(recursive=True))
    reaper = stack.enter_context(ExitStack())
    stack.callback(ray.shutdown)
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
    signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in place.
    if not address:
        reaper.enter_context(reaping(set(psutil.Process().children(recursive=True)) - others))


def _keep_ray_private(local: bool, stack: ExitStack) -> None:
    """No usage reports, no upload of the working folder, and a local Ray on loopback only.

    Ray's processes read the environment, but this one has read it already, on importing Ray.
    """
    stack.enter_context(environment({"RAY_USAGE_STATS_ENABLED": "0"}, keep_users=False))
    switches = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV")}
    # Otherwise a call that comes after the shutdown would start another Ray.
    switches["RAY_ENABLE_AUTO_CONNECT"] = auto_init_hook, "enable_auto_connect"
    if local:
        # Whatever its name says, it decides on every system whether Ray stays on loopback.
        switches["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = ray_constants, "ENABLE_RAY_CLUSTER"
    stack.enter_context(environment(dict.fromkeys(switches, "0")))
    for variable, (module, name) in switches.items():
        if os.environ[variable] == "0":
            _replace(module, name, False, stack)


def _log_rays_messages(stack: ExitStack) -> None:
    """They go to the study's log, and not to the terminal."""
    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module=r"ray\.")
    for name in ("ray", "ray.train", "ray.tune"):
        _replace(logging.getLogger(name), "handlers", [_ToStudyLog(logging.WARNING)], stack)
        _replace(logging.getLogger(name), "propagate", False, stack)

    def log_lines(data: dict[str, Any], ignore_prefix: bool) -> None:
        _LOGGER.warning("Ray: %s", "\n".join(data.get("lines", [])))

    # Reports of lost nodes and workers, with pages of their logs, have no switch of their own.
    _replace(ray._private.worker, "print_to_stdstream", log_lines, stack)


class _ToStudyLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _LOGGER.warning("Ray: %s", self.format(record))


def _replace(owner: object, name: str, value: Any, stack: ExitStack) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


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
    report = autoscalers_report()
    return bool(report.pending_instance_requests or report.pending_instances)


def autoscalers_report() -> Any:
    """Empty without an autoscaler. Raises if it has died, since its last report stays for good."""
    address = ray.get_runtime_context().gcs_address
    reply = GetClusterStatusReply.FromString(GcsClient(address).get_cluster_status(timeout_s=60))
    # It rises with each of the autoscaler's rounds, whether or not anything has changed.
    if version := reply.autoscaling_state.last_seen_cluster_resource_state_version:
        silence = time.monotonic() - _first_seen(address, version)
        if silence > MOST_SECONDS_OF_SILENCE:
            raise StudyError(
                f"The study has no workers, and Ray's autoscaler has been silent for {silence:.0f} "
                "s. Restart the cluster, and run the command again to resume."
            )
    return reply.autoscaling_state


@lru_cache(maxsize=1)
def _first_seen(address: str, version: int) -> float:
    return time.monotonic()
