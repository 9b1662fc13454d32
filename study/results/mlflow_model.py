"""Loads a winner that was logged to MLflow. Stored models name this module, so it must not move."""

from typing import Any

import numpy as np
import torch

from study.models.folder import load_model


class _Logits:
    def __init__(self, folder: str) -> None:
        self.model = load_model(folder)

    @torch.no_grad()
    def predict(self, images: np.ndarray, params: Any = None) -> np.ndarray:
        return self.model(torch.tensor(images)).numpy()


def _load_pyfunc(folder: str) -> _Logits:
    """MLflow calls it by this name."""
    return _Logits(folder)
