"""Find the most adversarially robust vision transformer for your images, and prove it."""

import logging
from importlib import import_module
from typing import Any

__version__ = "0.2.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())

# Imported on first use, so that `--help` and `--dry-run` do not wait for torch.
_HOMES = {
    "load_model": "study.models.folder",
    "evaluate_model": "study.evaluation.tensors",
    "run_study": "study.api",
    "load_trials": "study.api",
    "train_model": "study.api",
    "compare_models": "study.api",
    "classify": "study.models.inference",
    "export_onnx": "study.models.onnx_export",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'study' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
