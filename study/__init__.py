"""Find the most adversarially robust vision transformer for your images, and prove it."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `--help` and `--dry-run` do not wait for torch.
_HOMES = {
    "load_model": "study.robust.model_folder",
    "evaluate_model": "study.robust.evaluation.tensors",
}
__all__ = ["evaluate_model", "load_model"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'study' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
