"""A model on disk: `model.safetensors` with timm's names, and `model.json`."""

import hashlib
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from study.data.splits import Split, Splits
from study.errors import InputError, cause
from study.files import read_versioned, replacing, write_bytes, write_json
from study.models import backbones
from study.models.adaptation import reshape
from study.models.classifier import Architecture, Classifier
from study.models.outputs import (
    CARD,
    EVALUATION_FILES,
    INCOMING,
    MODEL_FILES,
    SEEN,
    WEIGHTS,
    check_model_output,
    is_ours,
)
from study.models.outputs import EXAMPLES as EXAMPLES
from study.models.outputs import IMAGE_TABLE as IMAGE_TABLE
from study.models.outputs import RESULT as RESULT
from study.settings.schema import Settings, nest

FORMAT = 1


def weights_hash(model: nn.Module, without: nn.Module | None = None) -> str:
    digest = hashlib.sha256()
    left_out = tuple(f"{name}." for name, part in model.named_modules() if part is without)
    for name, tensor in model.state_dict().items():
        if isinstance(tensor, torch.Tensor) and not name.startswith(left_out):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_model(
    model: Classifier, folder: Path, settings: Settings, data: Splits, **notes: Any
) -> None:
    """Whenever this is killed, the folder loads as the model that it held, or as this one."""
    check_model_output(folder)
    _move_into_place(folder)
    weights = {name: t.cpu().contiguous().clone() for name, t in model.net.state_dict().items()}
    content, incoming = safetensors.torch.save(weights), folder / INCOMING
    write_bytes(incoming / WEIGHTS, content)
    with replacing(incoming / SEEN) as file:
        np.save(file, np.concatenate([s.digests for s in (data.train, data.val, data.extra) if s]))
    if not (folder / WEIGHTS).exists() or (folder / WEIGHTS).read_bytes() != content:
        for path in filter(is_ours, (folder / name for name in EVALUATION_FILES)):
            path.unlink()  # It describes the weights that are being replaced.
    card = {
        "format": FORMAT,
        "architecture": asdict(model.architecture),
        "preprocessing": {
            "resize": settings.data.resize,
            "mean": model.mean.flatten().tolist(),
            "std": model.std.flatten().tolist(),
        },
        "classes": model.classes,
        "settings": nest(settings.flat()),
        "data": data.facts(),
        "carved_test_split": data.carving,
        "weights_file_sha256": hashlib.sha256(content).hexdigest(),
    }
    write_json(incoming / CARD, card | notes)  # From here on, the folder holds the new model.
    _move_into_place(folder)


def _move_into_place(folder: Path) -> None:
    """Complete a save that got as far as its card, and discard one that did not."""
    incoming = folder / INCOMING
    if (incoming / CARD).exists():
        # Other programs read the files directly, and must not find a card beside other weights.
        (folder / CARD).unlink(missing_ok=True)
        for name in MODEL_FILES:
            if (incoming / name).exists():
                (incoming / name).replace(folder / name)
    if incoming.exists():
        shutil.rmtree(incoming)


def model_file(folder: Path, name: str) -> Path:
    """Where one of the model's files is, even if a kill interrupted `_move_into_place`."""
    incoming = folder / INCOMING
    is_waiting = (incoming / CARD).exists() and (incoming / name).exists()
    return (incoming if is_waiting else folder) / name


def read_card(folder: Path) -> dict[str, Any]:
    if not (card := read_versioned(model_file(folder, CARD), FORMAT)):
        hint = f" Did you mean {folder / 'best'}?" if (folder / "best" / CARD).exists() else ""
        why = f"it has no {CARD}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a model folder: {why}.{hint}")
    return card


def unseen_part(split: Split, folder: Path) -> Split:
    """The images that the saved model was neither trained nor picked on."""
    try:
        seen = np.isin(split.digests, np.load(model_file(folder, SEEN)))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {folder / SEEN} ({cause(error)}).") from None
    if seen.all():
        raise InputError(
            f"{folder} was trained or validated on every one of these test images, such as "
            f"{split.names[0]}. Give --data images that it has not seen."
        )
    return split.select(np.flatnonzero(~seen))


def load_model(model_dir: str | Path) -> Classifier:
    """The saved model: float32, in evaluation mode, from N×3×H×W in [0, 1] to logits."""
    folder = Path(model_dir)
    card = read_card(folder)
    try:
        architecture, classes = Architecture(**card["architecture"]), card["classes"]
        mean, std = card["preprocessing"]["mean"], card["preprocessing"]["std"]
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / CARD} is incomplete ({cause(error)}).") from None
    net = backbones.create(architecture.name)
    with torch.random.fork_rng(devices=[]):
        reshape(net, architecture)
        net.reset_classifier(len(classes))
    weights = backbones.read_weights(model_file(folder, WEIGHTS))
    backbones.load_exactly(net, weights, f"{folder / WEIGHTS} does not fit {folder / CARD}")
    return Classifier(net, architecture, classes, mean, std).eval()
