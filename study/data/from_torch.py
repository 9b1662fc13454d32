"""Saves a torch `Dataset` as files, which workers, later launches and other commands can read."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision.datasets.folder import ImageFolder, default_loader

from study.data.items import as_planes, class_names, items_of
from study.data.sources import SPLITS_BY_SPELLING
from study.errors import InputError
from study.files import cache_folder, replacing

MOST_CLASSES = 100_000
# Larger images are saved with this shorter side, since a camera's photograph takes 36 MB.
LARGEST_SIDE = 1024


def save_dataset(data: Any) -> Path:
    """The Parquet file that lists a `Dataset`'s images, or those of a dict of them by split.

    It is named by their contents, so the same images give the same path and are saved only once.
    """
    splits = _by_split(data)
    rows, digest = [], hashlib.sha256()
    for split, image, label in _images(splits):
        rows.append((image if isinstance(image, str) else _file_for(image), label, split))
        digest.update(json.dumps(rows[-1]).encode())
    if empty := splits.keys() - {split for *_, split in rows}:
        raise InputError(f"data: the {f'{empty.pop()} Dataset'.strip()} has no images.")
    paths, labels, places = zip(*rows, strict=True)
    names = _names(splits, labels)
    digest.update(json.dumps(names).encode())
    listing = cache_folder() / "datasets" / digest.hexdigest()[:16] / "dataset.parquet"
    if listing.exists() and all((listing.parent / path).exists() for path in paths):
        return listing

    for path, (_, image, _) in zip(paths, _images(splits), strict=False):
        if not isinstance(image, str):
            _save(image, listing.parent, path)
    columns = {"path": paths, "label": labels} | ({"split": places} if places[0] else {})
    features = {"label": {"names": names, "_type": "ClassLabel"}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    with replacing(listing) as file:
        pq.write_table(pa.table(columns, metadata=metadata), file)
    return listing


def _by_split(data: Any) -> dict[str, Any]:
    splits = {"": data}
    if isinstance(data, Mapping):
        splits = {SPLITS_BY_SPELLING.get(str(key).lower(), ""): part for key, part in data.items()}
        if "" in splits or len(splits) < max(1, len(data)):
            raise InputError(f"data: the keys must be train, val or test, but are {list(data)}.")
    if any(isinstance(part, DataLoader | Iterator) for part in splits.values()):
        raise InputError("data: give a Dataset, such as loader.dataset. Batches are made here.")
    return dict(sorted(splits.items()))


def _images(splits: dict[str, Any]) -> Iterator[tuple[str, str | Image.Image, int | str]]:
    for split, data in splits.items():
        if files := _own_files(data):
            yield from ((split, os.path.abspath(path), label) for path, label in files)  # noqa: PTH100 (faster)
        else:
            yield from ((split, _picture(image), label) for image, label in items_of(data))


def _own_files(data: Any) -> list[tuple[str, int]]:
    """Those of an `ImageFolder` that changes nothing, which need no copy."""
    if type(data) is Subset and (files := _own_files(data.dataset)):
        return [files[index] for index in data.indices]
    if type(data) is not ImageFolder or data.loader is not default_loader:
        return []
    return [] if data.transform or data.target_transform else list(data.samples)


def _picture(image: Any) -> Image.Image:
    if isinstance(image, Image.Image) and image.mode.startswith("I"):
        return image  # Its scale depends on the other images.
    planes = as_planes(image)
    if len(planes) not in (1, 3):
        raise InputError(f"data: an image must have 1 or 3 channels, but one is {planes.shape}.")
    if planes.dtype != np.uint8:
        planes = np.rint(planes * 255).astype(np.uint8)
    return Image.merge("RGB" if len(planes) == 3 else "L", list(map(Image.fromarray, planes)))


def _file_for(image: Image.Image) -> str:
    """Neither format is compressed, so a streamed image costs next to nothing to decode."""
    digest = hashlib.sha256(f"{image.mode}{image.size}".encode() + image.tobytes()).hexdigest()
    return f"{digest[:2]}/{digest[2:20]}.{'tif' if image.mode.startswith('I') else 'pnm'}"


def _save(image: Image.Image, folder: Path, name: str) -> None:
    if _file_for(image) != name:
        raise InputError(
            "data: the Dataset gives other images each time that it is read, so no score could be "
            "repeated and no study resumed. Remove its random transforms and shuffling, and set "
            "data.augment instead."
        )
    if (scale := LARGEST_SIDE / min(image.size)) < 1 and not image.mode.startswith("I"):
        image = image.resize((round(image.width * scale), round(image.height * scale)))
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    # Another launch may be reading the same file.
    image.save(aside := path.with_stem(f"{path.stem}-{os.getpid()}"))
    aside.replace(path)


def _names(splits: dict[str, Any], labels: tuple[int | str, ...]) -> list[str]:
    """The classes in the order of their numbers, which the model's logits then have too."""
    numbers = [label for label in labels if isinstance(label, int)]
    if not numbers:
        return []
    if len(numbers) < len(labels) or max(numbers) >= MOST_CLASSES:
        raise InputError(f"data: labels must all be names, or all numbers below {MOST_CLASSES:,}.")
    given = [names for names in map(class_names, splits.values()) if names]
    if any(names != given[0] for names in given):
        raise InputError("data: the splits list different `classes`, so their labels disagree.")
    if given and max(numbers) < len(given[0]):
        return given[0]
    return list(map(str, range(max(numbers) + 1)))
