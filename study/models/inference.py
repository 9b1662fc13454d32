"""Classifies image files with a saved model."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from study.data.images import LazyImages
from study.models.folder import load_model, read_card
from study.models.hardware import attack_batch_size, best_device, to_images, true_float32


@torch.no_grad()
@true_float32()
def classify(model_dir: str | Path, files: str | Path | Iterable[str | Path]) -> pd.DataFrame:
    """A row for each file: its `path`, the predicted `label` and that label's `probability`.

    The images are decoded and resized exactly as in training.
    """
    paths = [str(files)] if isinstance(files, str | Path) else list(map(str, files))
    device, reading = best_device(), read_card(Path(model_dir))["preprocessing"]
    model, rows = load_model(model_dir).to(device), list[tuple[str, str, float]]()
    images = LazyImages(
        np.array(paths, object), model.image_size, reading["resize"], bit_depth=reading["bit_depth"]
    )
    size = attack_batch_size(model.image_size, device)
    for start in range(0, len(paths), size):
        indices = np.arange(start, min(start + size, len(paths)))
        best = model(to_images(images[indices], device)).softmax(1).max(1)
        labels = [model.classes[index] for index in best.indices.tolist()]
        rows += zip(paths[start : start + size], labels, best.values.tolist(), strict=True)
    return pd.DataFrame(rows, columns=["path", "label", "probability"])
