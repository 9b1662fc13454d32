"""What each of a study's workers receives and checks before its first task."""

import pickle
import socket
import sys
from pathlib import Path

import ray
from ray import cloudpickle

from study.data.images import LazyImages
from study.errors import InputError, cause
from study.robust.registry import REGISTRIES
from study.search.tasks import Shared
from study.store.checkpoints import Checkpoints
from study.training.inputs import Inputs


class PartsSetup:
    """Registers the user's losses and attacks on a worker."""

    def __init__(self) -> None:
        self.parts = _pickled_parts()

    def __call__(self) -> None:
        try:
            for registry, parts in zip(REGISTRIES, pickle.loads(self.parts), strict=True):
                registry.parts |= parts
        except ImportError as error:
            raise InputError(
                f"{_this_node()} lacks a module that your loss or attack uses ({cause(error)})."
            ) from None


class WorkerSetup:
    def __init__(self, inputs: Inputs, checkpoints: Checkpoints | None) -> None:
        self.shared, self.register_parts = Shared(inputs, checkpoints), PartsSetup()

    def __call__(self) -> Shared:
        _check_storage(_this_node(), self.shared)
        self.register_parts()
        return self.shared


def _this_node() -> str:
    return f"The node {socket.gethostname()} ({ray.util.get_node_ip_address()})"


def _pickled_parts() -> bytes:
    """The user's losses and attacks with their code, so that nodes do without their files."""
    parts = [registry.users_own() for registry in REGISTRIES]
    names = {part.__module__ for own in parts for part in own.values()}
    modules = [sys.modules[name] for name in names if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(parts)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Cannot send your loss or attack to the workers ({cause(error)})."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _check_storage(node: str, shared: Shared) -> None:
    if shared.checkpoints and not shared.checkpoints.is_visible():
        raise InputError(
            f"{node} cannot see the checkpoints in {shared.checkpoints.location}. Set "
            "search.storage to a folder that all nodes share, or to s3://bucket/prefix with "
            "the AWS_* variables set on every node."
        )
    for splits in shared.inputs.splits.values():
        for split in filter(None, (splits.train, splits.val, splits.extra)):
            first = isinstance(split.pixels, LazyImages) and split.pixels.originals[0]
            if isinstance(first, str) and not Path(first).exists():
                raise InputError(
                    f"{node} cannot see {first}. Images past data.memory_mib are read from "
                    "disk, so every node needs them at the same path."
                )
