"""A model on disk: `model.safetensors` with timm's names, and `model.json`."""

import hashlib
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
from study.settings.schema import Settings, nest

FORMAT = 1
WEIGHTS, CARD, SEEN = "model.safetensors", "model.json", "seen.npy"
EVALUATION_FILES = RESULT, IMAGE_TABLE, EXAMPLES = "evaluation.json", "images.csv", "examples.png"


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
    weights = {name: t.cpu().contiguous().clone() for name, t in model.net.state_dict().items()}
    # The card goes first and comes back last, so a kill never pairs it with other weights.
    (folder / CARD).unlink(missing_ok=True)
    content, path = safetensors.torch.save(weights), folder / WEIGHTS
    if not path.exists() or path.read_bytes() != content:
        for name in EVALUATION_FILES:  # They describe the weights that are being replaced.
            (folder / name).unlink(missing_ok=True)
        write_bytes(path, content)
    with replacing(folder / SEEN) as file:
        np.save(file, np.concatenate([s.digests for s in (data.train, data.val, data.extra) if s]))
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
    }
    write_json(folder / CARD, card | notes)


def read_card(folder: Path) -> dict[str, Any]:
    if not (card := read_versioned(folder / CARD, FORMAT)):
        hint = f" Did you mean {folder / 'best'}?" if (folder / "best" / CARD).exists() else ""
        why = f"it has no {CARD}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a model folder: {why}.{hint}")
    return card


def unseen_part(split: Split, folder: Path) -> Split:
    """The images that the saved model was neither trained nor picked on."""
    try:
        seen = np.isin(split.digests, np.load(folder / SEEN))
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
    weights = backbones.read_weights(folder / WEIGHTS)
    backbones.load_exactly(net, weights, f"{folder / WEIGHTS} does not fit {folder / CARD}")
    return Classifier(net, architecture, classes, mean, std).eval()
