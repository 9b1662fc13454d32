"""Tells the files that study wrote from a user's files of the same names, by their contents."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open

from study.files import refuse_to_replace

MODEL_FILES = WEIGHTS, SEEN, CARD = "model.safetensors", "seen.npy", "model.json"
EVALUATION_FILES = RESULT, IMAGE_TABLE, EXAMPLES = "evaluation.json", "images.csv", "examples.png"
README = "README.md"
"""The model card, for people. It is left out where the user has a file of that name."""
INCOMING = ".incoming-model"
"""A subfolder with the files of a finished save that have yet to be moved into place."""


def check_model_output(folder: Path) -> None:
    """Refuse a folder in which `save_model` would replace a file that study did not write."""
    if not (folder / INCOMING / CARD).exists():  # Or else the save that was killed has checked.
        refuse_to_replace(_foreign(folder, MODEL_FILES))


def check_evaluation_output(folder: Path) -> None:
    """Refuse a folder in which an evaluation would replace a file that study did not write."""
    refuse_to_replace(_foreign(folder, EVALUATION_FILES))


def is_ours(path: Path) -> bool:
    """Whether study wrote this file of a model folder or an evaluation."""
    try:
        return path.is_file() and _RECOGNISERS[path.name](path)
    except (OSError, ValueError, EOFError, RecursionError, Image.DecompressionBombError):
        return False


def signed(content: bytes, comment: bytes = b"<!-- %s -->") -> bytes:
    """Text with a last line by which `is_signed` knows that it is study's, and not edited."""
    digest = hashlib.sha256(content).hexdigest()[:16].encode()
    return content + comment % (b"Written by study: " + digest) + b"\n"


def is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    *lines, last = path.read_bytes().splitlines(keepends=True) or [b""]
    content = b"".join(lines)
    return signed(content, b"%s")[len(content) :].strip() in last


def _foreign(folder: Path, names: tuple[str, ...]) -> list[Path]:
    paths = [folder / name for name in names]
    return [path for path in paths if path.exists() and not is_ours(path)]


def _has_keys(path: Path, *keys: str) -> bool:
    content = json.loads(path.read_bytes())
    return isinstance(content, dict) and all(key in content for key in keys)


def _is_card(path: Path) -> bool:
    return _has_keys(path, "format", "architecture", "preprocessing", "classes", "settings")


def _is_seen(path: Path) -> bool:
    if is_ours(path.with_name(CARD)):
        return True
    # Format 1 had no card while it was saved, so a kill could leave these digests without one.
    digests = np.load(path, mmap_mode="r")
    is_digests = isinstance(digests, np.ndarray) and (digests.dtype, digests.ndim) == (np.uint64, 1)
    return is_digests and digests.max() >= 2**48 and path.with_name(WEIGHTS).exists()


def _is_weights(path: Path) -> bool:
    """Weights alone are someone's starting weights, even if copied from a model folder."""
    card = path.with_name(CARD)
    if not is_ours(card if card.exists() else path.with_name(SEEN)):
        return False
    try:
        with safe_open(path, "np") as weights:
            if weights.metadata():
                return False
    except SafetensorError:
        return card.exists()  # Damaged, so saving again repairs it.
    recorded = card.exists() and json.loads(card.read_bytes()).get("weights_file_sha256")
    with path.open("rb") as file:
        return not recorded or recorded == hashlib.file_digest(file, "sha256").hexdigest()


def _is_image_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(200).startswith(b"image,label,clean,attacked,robust,broken_by,")


def _is_examples(path: Path) -> bool:
    """Three rows of 128-pixel tiles, inside a white border."""
    with Image.open(path) as image:
        if (image.format, image.mode, image.height, image.width % 136) != ("PNG", "RGB", 464, 8):
            return False
        return bool((np.asarray(image)[:, :6] == 255).all())


_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    CARD: _is_card,
    README: is_signed,
    SEEN: _is_seen,
    WEIGHTS: _is_weights,
    RESULT: lambda path: _has_keys(path, "clean", "robust", "weights_sha256", "data_sha256"),
    IMAGE_TABLE: _is_image_table,
    EXAMPLES: _is_examples,
}
