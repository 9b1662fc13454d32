"""Training batches. Each depends only on the seed and its step, not on workers or restarts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from study.data import augment
from study.data.images import LazyImages
from study.data.prefetch import Maker, Prefetcher
from study.data.splits import Splits
from study.settings.schema import Settings

# Streams of random numbers. The attacks have number 2.
_ORDER, _CROPS, _EXTRA, _OPERATIONS, _MIXING = 0, 1, 3, 4, 5
MOST_DEVICE_BYTES = 512 << 20
_CPU = torch.device("cpu")


def shard(count: int, rank: int, workers: int) -> slice:
    """One worker's rows. The shards cover every row once, with no padding."""
    return slice(count * rank // workers, count * (rank + 1) // workers)


class Batches:
    """Full batches in a new order each pass. The few images left over sit that pass out.

    Images that need Pillow are made ahead in threads. The others live on the device, if they are
    few enough, and are augmented there.
    """

    def __init__(
        self,
        data: Splits,
        settings: Settings,
        device: torch.device = _CPU,
        add_up: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`add_up` sums a tensor over the workers. With it, they must all load each step."""
        self.data, self.settings, self.device, self._add_up = data, settings, device, add_up
        size, self.extras = settings.train.batch_size, 0
        if data.extra:
            self.extras = min(size - 1, max(1, round(settings.data.extra_ratio * size)))
        self.own = min(size - self.extras, len(data.train))
        self.extras = round(self.extras * self.own / (size - self.extras))
        self.batch_size = self.own + self.extras
        self._steps_per_pass = len(data.train) // self.own
        self._orders: dict[int, np.ndarray] = {}
        self._splits = [split for split in (data.train, data.extra) if split]
        self._resizes = settings.data.augment == "resized_crop_flip"
        self._prefetcher, self._resident = None, list[Tensor]()

        arrays = [split.pixels for split in self._splits if isinstance(split.pixels, np.ndarray)]
        if len(arrays) < len(self._splits) or settings.train.randaugment or self._resizes:
            images = [LazyImages.of(split.pixels) for split in self._splits]
            threads, steps = max(i.threads for i in images), settings.train.epochs * len(self)
            self._images = [replace(each, threaded=False) for each in images]
            self._prefetcher = Prefetcher(images[0].size, threads, steps, device.type == "cuda")
        elif device != _CPU and sum(array.nbytes for array in arrays) <= MOST_DEVICE_BYTES:
            self._resident = [torch.tensor(array, device=device) for array in arrays]

    def __len__(self) -> int:
        """The steps of an epoch, which may be more or less than one pass over the images."""
        return max(1, round(self.settings.train.passes_per_epoch * self._steps_per_pass))

    def load(self, step: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        pixels, labels = self.on_device(step, rows)
        return pixels.cpu().numpy(), labels.cpu().numpy()

    def on_device(self, step: int, rows: slice) -> tuple[Tensor, Tensor]:
        """Some rows of a step's bytes and labels. A mixed label is a row of the classes' shares."""
        train, places = self.settings.train, np.arange(self.batch_size)[rows]
        chosen = zip(self._splits, self._chosen(step), strict=False)
        labels = np.concatenate([split.labels[taken] for split, taken in chosen])
        if not (train.mixup or train.cutmix):
            return self._augmented(step, places), self._sent(labels[rows])
        pixels, partners = self._with_partners(step, places)
        mixed, share = augment.mix(
            pixels, partners, train.mixup, train.cutmix, self._random(_MIXING, step)
        )
        own, other = (
            each[rows, None] == np.arange(len(self.data.classes)) for each in (labels, labels[::-1])
        )
        return mixed, self._sent((share * own + (1 - share) * other).astype(np.float32))

    def _with_partners(self, step: int, places: np.ndarray) -> tuple[Tensor, Tensor]:
        """An image's partner is the one at the other end of the batch."""
        opposite = self.batch_size - 1 - places
        if self._add_up and self._prefetcher and len(places) < self.batch_size:
            # Another worker has made it, and passing it on costs less than making it again.
            own = self._augmented(step, places)
            whole = own.new_zeros((self.batch_size, *own.shape[1:]))
            whole[self._sent(places)] = own
            return own, self._add_up(whole).index_select(0, self._sent(opposite))
        both = np.union1d(places, opposite)
        pixels, first = self._augmented(step, both), np.searchsorted(both, places)
        own = pixels if len(both) == len(places) else pixels.index_select(0, self._sent(first))
        return own, pixels.index_select(0, self._sent(len(both) - 1 - first))

    def _augmented(self, step: int, places: np.ndarray) -> Tensor:
        """`places` are in rising order."""
        if self._prefetcher:
            pixels = self._prefetcher.take(step, places, self._maker)
            return pixels.to(self.device, non_blocking=True)
        parts = [
            self._resident[which].index_select(0, self._sent(rows))
            if self._resident
            else self._sent(self._splits[which].pixels[rows])
            for which, rows in enumerate(self._among(self._chosen(step), places))
        ]
        if (kind := self.settings.data.augment) == "none":
            return torch.cat(parts)
        draws = self._random(_CROPS, step).random((self.batch_size, 3))[places]
        moves = self._sent(augment.draw_moves(draws, parts[0].shape[-1], kind))
        return augment.move_tensor(torch.cat(parts), moves, kind)

    def _maker(self, step: int) -> Maker:
        kind, magnitude = self.settings.data.augment, self.settings.train.randaugment
        chosen, draws = self._chosen(step), self._random(_CROPS, step).random((self.batch_size, 3))
        seeds = self._random(_OPERATIONS, step).integers(2**32, size=self.batch_size)

        def make(places: np.ndarray) -> np.ndarray:
            parts = list(zip(self._images, self._among(chosen, places), strict=True))
            if self._resizes:
                files = [(images, row) for images, rows in parts for row in rows]
                pixels = np.stack(
                    [
                        augment.resized_crop(images.open(row), images.size, draw)
                        for (images, row), draw in zip(files, draws[places, 0], strict=True)
                    ]
                )
            else:
                pixels = np.concatenate([images[rows] for images, rows in parts])
            if kind != "none" and not self._resizes:
                moves = augment.draw_moves(draws[places], pixels.shape[-1], kind)
                pixels = augment.move_array(pixels, moves, kind)
            if magnitude:
                pixels = augment.rand_augment(pixels, seeds[places], magnitude, self._resizes)
            return pixels

        return make

    def _chosen(self, step: int) -> list[np.ndarray]:
        """The batch's rows of the training images, and then of the extra ones."""
        number, turn = divmod(step, self._steps_per_pass)
        if number not in self._orders:
            # Two are kept, since the next pass's batches are made before this one ends.
            self._orders = dict([*self._orders.items(), (number, self._shuffled(number))][-2:])
        rows = self._orders[number][turn * self.own : (turn + 1) * self.own]
        if not (extra := self.data.extra):
            return [rows]
        return [rows, self._random(_EXTRA, step).integers(len(extra), size=self.extras)]

    def _among(self, chosen: list[np.ndarray], places: np.ndarray) -> list[np.ndarray]:
        """Those of the chosen rows that are at these places of the batch."""
        within = places[places < self.own], places[places >= self.own] - self.own
        return [rows[some] for rows, some in zip(chosen, within, strict=False)]

    def _shuffled(self, number: int) -> np.ndarray:
        generator, labels = self._random(_ORDER, number), self.data.train.labels
        if not self.settings.data.balance:
            return generator.permutation(len(labels))
        weights = 1 / np.bincount(labels)[labels]
        return generator.choice(len(labels), len(labels), p=weights / weights.sum())

    def _sent(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def _random(self, stream: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, number])
