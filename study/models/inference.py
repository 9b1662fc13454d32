"""Classifies images with a saved model, a few at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from PIL import Image

from study.data.bit_depth import TooFewBits
from study.data.images import UnreadableImages, decode, usable_cores
from study.data.sources import IMAGE_SUFFIXES
from study.data.walk import files_below
from study.errors import InputError, cause
from study.models.checked_view import CheckedView
from study.models.folder import load_model, model_folder, read_card
from study.models.hardware import attack_batch_size, best_device, to_images, true_float32
from study.models.memory import BatchLimit
from study.settings.validation import validate_as
from study.settings.values import Count

if TYPE_CHECKING:
    import pandas as pd

Item = str | Path | Image.Image
Row = dict[str, Any]

DECODED_AT_ONCE = 256
# Below this, decoding takes the time, and float32 costs nothing more.
FEW_WEIGHTS = 1_000_000


def classify(
    model_dir: str | Path,
    files: Item | Iterable[Item],
    *,
    top: int = 1,
    errors: Literal["raise", "report"] = "raise",
    exact: bool = False,
) -> "pd.DataFrame":
    """A row for each image: its `path`, the predicted `label` and that label's `probability`.

    `files` are paths, folders or PIL images, which are decoded and resized as in training.
    `top` adds the next classes, as `label_2`, `probability_2` and so on. With `errors="report"`,
    an unreadable file gets a row with its `error`. `exact` runs every image in float32.
    """
    import pandas as pd  # The command does without it.

    validate_as(Literal["raise", "report"], "errors", errors)
    predictor, items = Predictor(model_dir, top, exact), list_images(files)[0]
    table = pd.DataFrame(predictor.rows(items), columns=predictor.columns)
    if errors == "report":
        return table
    if len(bad := table[table["error"].notna()]):
        raise UnreadableImages([f"{row.path} ({row.error})" for row in bad.itertuples()])
    return table.drop(columns="error")


def list_images(given: Item | Iterable[Item]) -> tuple[list[str | Image.Image], list[str]]:
    """Each folder gives way to the images below it. Then the other files that were there."""
    items: list[str | Image.Image] = []
    others: list[str] = []
    for item in [given] if isinstance(given, str | os.PathLike | Image.Image) else given:
        if isinstance(item, Image.Image):
            items.append(item)
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"Expected paths or PIL images, but got a {type(item).__name__}.")
        elif item and os.path.isdir(item):  # noqa: PTH112 (it never raises)
            real = Path(item).resolve()
            for name in files_below(real.parent, {"": [real.name]}, once=True)[0][""][real.name]:
                path = str(Path(item, name.partition("/")[2]))
                (items if name.lower().endswith(IMAGE_SUFFIXES) else others).append(path)
        else:
            items.append(os.fspath(item))
    return items, others


class Predictor:
    def __init__(self, model_dir: str | Path, top: int, exact: bool) -> None:
        top, folder = validate_as(Count, "top", top), model_folder(model_dir)
        self.device, self.reading = best_device(), read_card(folder)["preprocessing"]
        self.model = load_model(folder).to(self.device)
        is_small = sum(weights.numel() for weights in self.model.parameters()) < FEW_WEIGHTS
        self.logits = self.model if exact or is_small else CheckedView(self.model)
        size = attack_batch_size(self.model.architecture.network_size, self.device)
        self.limit = BatchLimit("prediction", 2 * size)  # No activations are kept.
        self.top = min(top, len(self.model.classes))
        places = ["", *(f"_{place}" for place in range(2, self.top + 1))]
        self.answers = [name + place for place in places for name in ("label", "probability")]
        self.columns = ["path", *self.answers, "error"]

    def rows(self, items: Sequence[str | Image.Image]) -> Iterator[Row]:
        # A caller's PIL image may be given twice, and two threads cannot load it at once.
        threads = usable_cores() if all(isinstance(item, str) for item in items) else 1
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(items), DECODED_AT_ONCE):
                block = items[start : start + DECODED_AT_ONCE]
                step = -(-len(block) // threads)
                parts = (block[first : first + step] for first in range(0, len(block), step))
                decoded = [each for part in pool.map(self._decode, parts) for each in part]
                answers = self._answers([each for each in decoded if not isinstance(each, str)])
                for item, each in zip(block, decoded, strict=True):
                    path = item if isinstance(item, str) else getattr(item, "filename", "")
                    yield {"path": path} | (
                        {"error": each} if isinstance(each, str) else next(answers)
                    )

    def _decode(self, items: Sequence[str | Image.Image]) -> list[np.ndarray | str]:
        """Each image's pixels, or why it has none."""
        size, resize, depth = (
            self.model.image_size,
            self.reading["resize"],
            self.reading["bit_depth"],
        )
        decoded: list[np.ndarray | str] = []
        for item in items:
            try:
                decoded.append(decode(item, size, resize, depth))
            except TooFewBits as error:
                decoded.append(
                    f"It has {error.needed}-bit values, and the model was trained on {depth}-bit "
                    "ones. Save it with 8 bits."
                )
            except Exception as error:  # Pillow's decoders fail in many ways on a damaged file.
                decoded.append(cause(error))
        return decoded

    def _answers(self, pixels: list[np.ndarray]) -> Iterator[Row]:
        @torch.no_grad()
        @true_float32()
        def logits(size: int) -> torch.Tensor:
            batches = (np.stack(pixels[at : at + size]) for at in range(0, len(pixels), size))
            return torch.cat([self.logits(to_images(batch, self.device)) for batch in batches])

        best = self.limit.attempt(logits, len(pixels)).softmax(1).topk(self.top)
        for indices, shares in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            pairs = zip((self.model.classes[i] for i in indices), shares, strict=True)
            yield dict(zip(self.answers, sum(pairs, ()), strict=True))
