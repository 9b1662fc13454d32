"""The images and labels that a torch `Dataset` or `DataLoader` gives, one at a time and checked."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset

from study.data.bit_depth import with_eight_bits
from study.data.images import planes_of, rgb
from study.errors import InputError

_KEYS = (("pixel_values", "image", "img", "images"), ("label", "labels", "target", "class"))

Item = tuple[Any, int | str]


def items_of(data: Any) -> Iterator[Item]:
    """An image is a PIL image, an array or a tensor."""
    for item in _in_order(data):
        image, label = _pair(item)
        if isinstance(data, DataLoader) and (np.ndim(label) or isinstance(label, list | tuple)):
            if len(image) != len(label):
                raise InputError(f"A batch has {len(image)} images, but {len(label)} labels.")
            yield from zip(image, map(_label, label), strict=True)
        else:
            yield image, _label(label)


def _in_order(data: Any) -> Iterable[Any]:
    is_indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if is_indexed and not isinstance(data, IterableDataset):
        return (data[index] for index in range(len(data)))
    if not isinstance(data, Iterable):
        raise InputError(f"Expected a torch Dataset with a length, not a {type(data).__name__}.")
    return data


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        found = [next((key for key in keys if key in item), None) for keys in _KEYS]
        if None in found:
            raise InputError(f"An item needs the keys `image` and `label`, but has {list(item)}.")
        return item[found[0]], item[found[1]]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(
            f"Each item must be an image and its label, but one is a lone {type(item).__name__}."
        )
    return item[0], item[1]


def _label(label: Any) -> int | str:
    if isinstance(label, str) and label.strip():
        return label
    if isinstance(label, torch.Tensor | np.ndarray | np.generic) and len(label.reshape(-1)) == 1:
        label = label.item()
    if not isinstance(label, int) or label < 0:
        raise InputError(f"A label must be a whole number from 0, but one is {repr(label)[:60]}.")
    return int(label)


def as_planes(image: Any) -> np.ndarray:
    """C×H×W, as bytes or as floats in [0, 1]."""
    if isinstance(image, Image.Image):
        return planes_of(rgb(with_eight_bits(image.copy(), "An image", 16)))
    if not isinstance(image, torch.Tensor | np.ndarray) or image.ndim not in (2, 3):
        found = getattr(image, "shape", type(image).__name__)
        raise InputError(f"An image must be a PIL image, or C×H×W values, but one is {found}.")
    planes = as_pixels(torch.from_numpy(image.copy()) if isinstance(image, np.ndarray) else image)
    if planes.ndim == 2:
        return planes[None]
    is_channels_last = planes.shape[2] in (1, 3, 4) and planes.shape[0] > 4
    return planes.transpose(2, 0, 1) if is_channels_last else planes


def as_pixels(images: torch.Tensor) -> np.ndarray:
    images = images.detach().cpu()
    if images.dtype != torch.uint8:
        images = images.float()
        if not 0 <= images.min() <= images.max() <= 1:
            advice = "Normalise inside the model instead, and not in a transform."
            raise InputError(
                f"images must lie in [0, 1], but run from {images.min():g} to {images.max():g}. "
                + ("Divide them by 255." if images.min() >= 0 and images.max() > 9 else advice)
            )
    return images.numpy()


def class_names(data: Any) -> list[str] | None:
    """Those of the labels 0, 1 and so on, as torchvision and Hugging Face keep them."""
    while isinstance(data, Subset | DataLoader):
        data = data.dataset
    if getattr(data, "target_transform", None):
        return None  # The labels may no longer be places in the list.
    features = getattr(data, "features", None)
    kinds = [features.get(key) for key in _KEYS[1]] if isinstance(features, Mapping) else []
    found = [getattr(data, "classes", None), *(getattr(kind, "names", None) for kind in kinds)]
    lists = [names for names in found if isinstance(names, list | tuple | np.ndarray)]
    return list(map(str, lists[0])) if lists else None
