"""The data sets that are known by name."""

import tarfile
import tempfile
import zlib
from contextlib import suppress
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

from study.data.sources import Listing, Source
from study.errors import InputError, cause
from study.files import cache_folder

_TORCHVISION_CLASSES = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "fashion-mnist": "FashionMNIST",
}
# How missing, damaged and half-downloaded files show.
_FAILURES = (
    *(OSError, RuntimeError, AssertionError, EOFError),
    *(HTTPException, tarfile.TarError, zlib.error),
)


def open_named(name: str, root: str | None) -> Source:
    if name == "digits":
        from sklearn.datasets import load_digits  # A second that others need not wait for.

        digits = load_digits()
        grey = (digits.images * (255 / 16)).round().astype(np.uint8)
        source = _source({"train": (grey, digits.target)}, list(map(str, digits.target_names)))
        return replace(source, has_no_copies=True)  # Each was written by hand, however alike.
    train, test = _torchvision(name, Path(root) if root else None)
    parts = {"train": (train.data, train.targets), "test": (test.data, test.targets)}
    # Extra images come in folders named after the classes, so none may have a slash.
    return _source(parts, [name.replace("/", " or ") for name in train.classes])


def _source(parts: dict[str, tuple[Any, Any]], classes: list[str]) -> Source:
    pixels = np.concatenate([np.asarray(images) for images, _ in parts.values()])
    splits, start = {}, 0
    for split, (_, labels) in parts.items():
        names = [str(start + row) for row in range(len(labels))]
        splits[split] = Listing(names, [classes[label] for label in np.asarray(labels)])
        start += len(labels)
    rgb = pixels if pixels.ndim == 4 else np.repeat(pixels[..., None], 3, axis=3)
    return Source(splits, pixels=rgb, classes=classes, is_benchmark="test" in splits)


def _torchvision(name: str, root: Path | None) -> list[Any]:
    from huggingface_hub import constants
    from torchvision import datasets

    kind, cache = getattr(datasets, _TORCHVISION_CLASSES[name]), cache_folder()
    with suppress(*_FAILURES):
        return [kind(root or cache, train) for train in (True, False)]
    if root:
        return _from_archives(kind, root)
    if constants.HF_HUB_OFFLINE:
        raise InputError(
            f"data.source: {name} is not in {cache}, and HF_HUB_OFFLINE forbids downloads. Fetch "
            "it elsewhere with study.run --gather, or point data.root at a folder that has it."
        )
    try:
        return [kind(cache, train, download=True) for train in (True, False)]
    except _FAILURES as error:
        raise InputError(
            f"data.source: cannot get {name} into {cache} ({cause(error)[:200]}). Check the "
            "connection, or point data.root at a folder that has its files."
        ) from None


def _from_archives(kind: Any, root: Path) -> list[Any]:
    """They are unpacked aside, since `root` may be read-only."""
    from torchvision.datasets.utils import check_integrity, extract_archive

    if hasattr(kind, "resources"):
        # Distributions compress these again, which changes their checksums.
        archives, inside = [(file, None) for file, _ in kind.resources], f"{kind.__name__}/raw"
    else:
        archives, inside = [(kind.filename, kind.tgz_md5)], ""
    if all(check_integrity(root / file, checksum) for file, checksum in archives):
        with tempfile.TemporaryDirectory() as scratch, suppress(*_FAILURES):
            Path(scratch, inside).mkdir(parents=True, exist_ok=True)
            for file, _ in archives:
                extract_archive(root / file, Path(scratch, inside))
            return [kind(scratch, train) for train in (True, False)]
    raise InputError(
        f"data.root: {root} has no intact {kind.__name__}, neither as torchvision unpacks it nor "
        f"as {', '.join(file for file, _ in archives)}. Set data.root to null to download it."
    )
