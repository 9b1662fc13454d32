"""The settings that a model was trained with, as the start of another training."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.models.classifier import Architecture
from study.models.folder import folder_of, model_folder, read_card
from study.settings.other_data import for_source
from study.settings.reader import Request, check_source
from study.settings.schema import flatten
from study.settings.space import Space

# The search's other settings are about trials and clusters, and may name its ranges.
_FROM_THE_SEARCH = ("search.min_clean", "search.checkpoint_seconds")


def space_from(
    folder: Path, overrides: Sequence[str] = (), data: str | None = None, fine_tune: bool = False
) -> Space:
    """A model's or a study's winner's settings, under the overrides.

    With `fine_tune`, training starts from its trained weights, and not from where it started.
    """
    folder, request = model_folder(folder), Request(None, overrides, data)
    card, given = read_card(folder), request.applied_to({})
    saved = card["settings"]
    if saved.get("imports") and "imports" not in given:
        word = shlex.quote(f"imports={json.dumps(saved['imports'])}")
        raise InputError(
            f"{folder} was trained with code of its own, which is never run unasked. If you trust "
            f"that code, add --set {word}. To train without it, add --set 'imports=[]'."
        )
    flat: dict[str, Any] = {
        key: value
        for key, value in flatten(
            saved | {"data": for_source(saved["data"], given.get("data.source"))}
        ).items()
        if key in _FROM_THE_SEARCH or not key.startswith("search.")
    } | {"arms": {}, "seeds": [], "plan": False}
    if flat.get("train.epsilon") == flat.get("evaluate.epsilon"):
        flat["train.epsilon"] = None  # Stored filled in, but it follows the other.
    weights = given.get("model.weights")
    if fine_tune and "model.weights" in given:
        raise InputError("--fine-tune and model.weights both name the starting weights. Keep one.")
    if fine_tune or weights:
        flat |= {"model.weights_key": None, "model.keep_head": True}
    parent = folder_of(weights) if isinstance(weights, str) else None
    if fine_tune or (parent and parent.resolve() == folder.resolve()):
        flat |= _going_on_from(folder, Architecture(**card["architecture"]))
    space = Space.from_flat(request.applied_to(flat))
    check_source(space.base.data)
    return space


def _going_on_from(folder: Path, architecture: Architecture) -> dict[str, Any]:
    """Sizes that were left open would otherwise follow the new images, and reshape the network."""
    return {
        "model.weights": str(folder),
        "model.name": architecture.name,
        "model.image_size": architecture.network_size,
        "model.patch_size": architecture.patch_size,
        "model.depth": architecture.depth,
    }
