"""Evaluation from Python, for any module and tensors."""

import pickle
from collections.abc import Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from study.data.items import as_pixels
from study.data.splits import Split
from study.data.spool import spool
from study.errors import InputError
from study.evaluation.accuracy_check import Advice, check_accuracy
from study.evaluation.any_module import AnyModule
from study.evaluation.schedule import Evaluation
from study.evaluation.summary import summarise
from study.evaluation.workers import local_workers
from study.models.classifier import Classifier
from study.models.modules import frozen_copy
from study.settings.sections.evaluate import EvaluateSettings
from study.settings.validation import validate_section

_ADVICE = Advice(
    order="Number the labels as the model numbers its logits.",
    other_causes="The model must normalise inside, get images of the size and channel order that "
    "it was trained on, and return its logits alone or first.",
)


@torch.inference_mode(False)
def evaluate_model(
    model: nn.Module,
    images: Tensor | Dataset[Any] | DataLoader[Any],
    labels: Tensor | float | None = None,
    epsilon: float | None = None,
    *,
    norm: str = "linf",
    preset: str = "standard",
    curve: Sequence[float] = (),
    seed: int = 0,
    batch_size: int | None = None,
    workers: int | None = None,
    progress_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Attack a copy of `model`, and return what `evaluation.json` would hold.

    `images` is N×C×H×W, as floats in [0, 1] or as bytes, and the model normalises inside.
    A `Dataset` or `DataLoader` of such images and their labels takes the place of both.
    The model returns logits: alone, first in a tuple, or under the name `logits`.
    With `progress_dir`, a call that was killed resumes. Bad input raises `ValueError`.
    """
    if epsilon is None and isinstance(labels, Real | str):  # As in (model, loader, 8 / 255).
        labels, epsilon = None, labels
    if epsilon is None:
        raise InputError("epsilon is needed: the radius of the attack, such as 8/255.")
    settings = validate_section(
        EvaluateSettings,
        {
            "epsilon": epsilon,
            "norm": norm,
            "preset": preset,
            "curve": curve,
            "batch_size": batch_size,
        },
    )
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be an nn.Module, not a {type(model).__name__}.")
    split = _as_split(images, labels)
    if isinstance(model, Classifier) and (channels := split.pixels[np.arange(1)].shape[1]) != 3:
        # Grey images would broadcast, and deny the attack two thirds of its freedom.
        raise InputError(f"The model takes N×3×H×W images, but these have {channels} channels.")
    names = getattr(model, "classes", None)
    model = frozen_copy(model).cpu().float()
    if type(model) is not Classifier:
        model = AnyModule(model, int(split.labels.max()) + 1)
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        folder = Path(progress_dir) if progress_dir else None
        evaluation = Evaluation(model, split, settings, seed, folder)
        if not (isinstance(names, list) and len(names) == evaluation.classes):
            names = list(map(str, range(evaluation.classes)))
        check_accuracy(model, split, names, _ADVICE)
        evaluation.run(partial(local_workers, count=workers if _can_be_sent(model) else 1))
    return summarise(evaluation, names)


def _can_be_sent(model: nn.Module) -> bool:
    """Workers on several GPUs get the model as a pickle, which TorchScript and locks refuse."""
    if torch.cuda.device_count() < 2:
        return True
    try:
        pickle.dumps(model)
    except Exception:  # Each thing that cannot be pickled fails in its own way.
        return False
    return True


def _as_split(images: Any, labels: Any) -> Split:
    if isinstance(images, Tensor | np.ndarray if labels is None else Dataset | DataLoader):
        raise InputError("Give images with their labels, or a Dataset or DataLoader alone.")
    if labels is None:
        return spool(images)
    images, labels = torch.as_tensor(images), torch.as_tensor(labels).cpu()
    if images.ndim != 4 or not len(images) or labels.shape != (len(images),):
        raise InputError(
            f"Expected N×C×H×W images and N labels, with N above 0, but got "
            f"{tuple(images.shape)} and {tuple(labels.shape)}."
        )
    if labels.is_floating_point() or labels.min() < 0:
        raise InputError("labels must be whole numbers, from 0.")
    return Split(as_pixels(images), labels.long().numpy(), ())
