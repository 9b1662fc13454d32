"""A model on disk: `model.safetensors` with timm's names, and `model.json`."""

import hashlib
import shlex
import shutil
from contextlib import suppress
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from study.data.dataset import Dataset
from study.data.scored import with_sketches
from study.data.seen import Seen
from study.data.splits import Splits
from study.errors import InputError, cause
from study.files import read_versioned, write_bytes, write_json
from study.models import backbones
from study.models.adaptation import reshape
from study.models.classifier import Architecture, Classifier
from study.models.outputs import (
    CARD,
    EVALUATION_FILES,
    INCOMING,
    MODEL_FILES,
    README,
    SEEN,
    WEIGHTS,
    check_model_output,
    is_ours,
)
from study.models.preprocessing import preprocessing
from study.models.weights import read_file
from study.settings.schema import Settings, nest
from study.settings.sections.data import DataSettings
from study.settings.stored import as_they_ran
from study.settings.validation import validate_section

FORMAT = 2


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
    Seen.of(data).write(incoming / SEEN)
    if not (folder / WEIGHTS).exists() or (folder / WEIGHTS).read_bytes() != content:
        for path in filter(is_ours, (folder / name for name in (*EVALUATION_FILES, README))):
            path.unlink()  # It describes the weights that are being replaced.
    # So that these settings, trained again on their own, face the same threat.
    pinned = {"model.input_size": model.image_size} if model.architecture.resized_to else {}
    card = {
        "format": FORMAT,
        "architecture": asdict(model.architecture),
        "preprocessing": {
            **preprocessing(model.image_size, settings.data.resize, data.bit_depth),
            "mean": model.mean.flatten().tolist(),
            "std": model.std.flatten().tolist(),
            "mean_and_std": "Built into load_model's module and the ONNX file, so do not apply "
            f"them. Only a bare timm network that loads {WEIGHTS} needs them.",
        },
        "classes": model.classes,
        "settings": nest(settings.flat() | pinned),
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
    """`model.json`, with what an earlier format lacks filled in as the model ran."""
    if not (card := read_versioned(model_file(folder, CARD), FORMAT)):
        hint = f" Did you mean {folder / 'best'}?" if (folder / "best" / CARD).exists() else ""
        why = f"it has no {CARD}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a model folder: {why}.{hint}")
    try:
        Architecture(**card["architecture"])
        itemgetter("resize", "mean", "std")(card["preprocessing"])
        return card | {
            "classes": list(card["classes"]),
            "preprocessing": {"bit_depth": 16} | card["preprocessing"],
            "settings": nest(as_they_ran(card["settings"])),
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / CARD} is incomplete ({cause(error)}).") from None


def model_folder(path: str | Path) -> Path:
    """The folder itself, or a study's winner."""
    folder = Path(path)
    if model_file(folder, CARD).exists() or not (folder / "study.json").exists():
        return folder
    if not model_file(folder / "best", CARD).exists():
        raise InputError(
            f"{folder} has no winner yet. Finish the study with: python -m study.run --output "
            f"{shlex.quote(str(folder))}"
        )
    return folder / "best"


def folder_of(weights: str | Path) -> Path | None:
    """The model folder that this path is, or whose weights it names."""
    path = Path(weights)
    if path.is_dir():
        return path
    for file in (path, path.resolve()):
        if (
            file.name == WEIGHTS
            and file.with_name(SEEN).exists()
            and is_ours(file)
            and is_ours(file.with_name(CARD))
        ):
            return file.parent
    return None


def read_seen(folder: Path, source: str | None = None, descendants: tuple[Path, ...] = ()) -> Seen:
    """The images that the saved model and its parents were trained or validated on.

    `source` is the data that they will be looked for in.
    """
    if not model_file(folder, SEEN).exists():
        raise InputError(
            f"{folder} has no {SEEN}, so the images that it saw are not known. Use its {WEIGHTS} "
            "as someone else's weights instead, with --weights or model.weights."
        )
    card, lineage = read_card(folder), (*descendants, folder.resolve())
    size, resize = card["architecture"]["image_size"], card["preprocessing"]["resize"]
    seen = Seen.read(model_file(folder, SEEN), size, resize)
    if seen.lacks_sketches and source not in (None, card["settings"]["data"]["source"]):
        with suppress(InputError):  # Its own images may still be where they were.
            own = Dataset(validate_section(DataSettings, card["settings"]["data"]))
            seen = with_sketches(seen, own, size)
    # Format 1 recorded only the model's own images.
    start = card["format"] == 1 and card["settings"]["model"].get("weights")
    if start and (parent := folder_of(start)) and parent.resolve() not in lineage:
        return seen | read_seen(parent, source, lineage)
    return seen


def load_model(model_dir: str | Path) -> Classifier:
    """The saved model: float32, in evaluation mode, from N×3×H×W in [0, 1] to logits."""
    folder = Path(model_dir)
    card, weights = read_card(folder), read_file(model_file(folder, WEIGHTS))
    with model_file(folder, WEIGHTS).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if card.get("weights_file_sha256", digest) != digest:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not the file that {CARD} describes. Restore it. "
            f"If you changed it on purpose, delete weights_file_sha256 from {CARD}."
        )
    architecture, classes = Architecture(**card["architecture"]), card["classes"]
    net = backbones.create(architecture.name)
    with torch.random.fork_rng(devices=[]):
        backbones.take_windows(net, weights, architecture.network_size)
        reshape(net, architecture)
        net.reset_classifier(len(classes))
    backbones.load_exactly(net, weights, f"{folder / WEIGHTS} does not fit {folder / CARD}")
    mean, std = itemgetter("mean", "std")(card["preprocessing"])
    return Classifier(net, architecture, classes, mean, std).eval()
