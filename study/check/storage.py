"""Checks that a checkpoint which one node saves is the one that another loads."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from study.check import problems
from study.check.findings import expect
from study.errors import redact
from study.store.checkpoints import Checkpoints

_SETTINGS = {"evaluate.epsilon": 0.03}


@contextmanager
def scratch_storage(location: str) -> Iterator[Checkpoints]:
    """Under a fresh name, since the location holds users' studies."""
    checkpoints = Checkpoints(f"{location.rstrip('/')}/study-check-{uuid.uuid4().hex[:12]}")
    try:
        yield checkpoints
    finally:
        with suppress(OSError, ValueError):  # It may never have been made.
            checkpoints.remove()


def _content(number: int) -> torch.Tensor:
    return torch.arange(1 << 18) + number


def save(checkpoints: Checkpoints, number: int) -> None:
    checkpoints.save(number, {"weights": _content(number)}, problems.settings_with(_SETTINGS))


def load(checkpoints: Checkpoints, number: int) -> str:
    state = checkpoints.load(number, problems.settings_with(_SETTINGS))
    location = redact(checkpoints.location.rpartition("/")[0])
    expect(
        state and torch.equal(state["weights"], _content(number)),
        f"{location} is not shared. Give --storage, and search.storage, a place that is",
    )
    return f"a checkpoint was saved to {location}, and loaded"


def round_trip(checkpoints: Checkpoints) -> str:
    checkpoints.prepare()
    save(checkpoints, 0)
    return load(checkpoints, 0)
