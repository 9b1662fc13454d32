"""Images for training only, such as the generated sets that leaderboard entries use."""

from pathlib import Path

import numpy as np

from study.data.opening import open_images
from study.data.sources import Listing, Source
from study.errors import InputError, cause
from study.settings.sections.data import DataSettings, is_parquet

_ARRAY_NAMES = (("image", "label"), ("images", "labels"), ("x", "y"))


def open_extra(path: Path, classes: list[str], settings: DataSettings) -> Source:
    if not path.exists():
        raise InputError(f"data.extra: {path} does not exist.")
    if path.is_dir() or is_parquet(path):
        source = open_images(path, settings.model_copy(update={"root": None}))
        if not (list(source.splits) == ["train"] if source.files else source.is_flat):
            raise InputError(f"data.extra: {path} must hold class folders, with no splits.")
        return source
    images, labels = _arrays(path)
    has_shape = images.ndim > 2 and all(images.shape[1:]) and images.shape[3:] in ((), (3,))
    if images.dtype != np.uint8 or not has_shape:
        raise InputError(
            f"data.extra: the images in {path} are {images.dtype} {images.shape}, but must be "
            "uint8, as N×H×W×3 or N×H×W."
        )
    # Folders named by number sort as 1, 10, 2, so there a label is the name and not the place.
    by_name = all(map(str.isdecimal, classes))
    names = {int(name) if by_name else place: name for place, name in enumerate(classes)}
    are_numbers = labels.dtype.kind in "iu" and np.isin(labels, list(names)).all()
    if labels.shape != (len(images),) or not len(images) or not are_numbers:
        raise InputError(
            f"data.extra: {path} must have a label for each image, as a class's number, from "
            f"{min(names)} to {max(names)}."
        )
    listing = Listing(list(map(str, range(len(labels)))), [names[label] for label in labels])
    rgb = images if images.ndim == 4 else np.repeat(images[..., None], 3, axis=3)
    return Source({"train": listing}, pixels=rgb)


def _arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            for images, labels in _ARRAY_NAMES:
                if images in file and labels in file:
                    return np.asarray(file[images]), np.asarray(file[labels])
            found = ", ".join(file)
    except Exception as error:  # Damage can fail in zipfile, zlib, numpy or Python's parser.
        raise InputError(
            f"data.extra: {path} is neither a folder nor an intact .npz ({cause(error)[:100]})."
        ) from None
    raise InputError(f"data.extra: {path} must hold `image` and `label`, but has: {found}.")
