"""Training batches. Each depends only on the seed and its step, not on workers or restarts."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from study.data import augment
from study.data.images import LazyImages
from study.data.splits import Splits
from study.settings.schema import Settings

Batch = tuple[np.ndarray, np.ndarray]
"""Pixels and labels. After Mixup or CutMix, a label is a row of the classes' shares."""

# Streams of random numbers. The attacks have number 2.
_ORDER, _CROPS, _EXTRA, _OPERATIONS, _MIXING = 0, 1, 3, 4, 5


def shard(count: int, rank: int, workers: int) -> slice:
    """One worker's rows. The shards cover every row once, with no padding."""
    return slice(count * rank // workers, count * (rank + 1) // workers)


class Batches:
    """Full batches in a new order each epoch. The few images left over sit that epoch out."""

    def __init__(self, data: Splits, settings: Settings) -> None:
        self.data, self.settings = data, settings
        size, self.extras = settings.train.batch_size, 0
        if data.extra:
            self.extras = min(size - 1, max(1, round(settings.data.extra_ratio * size)))
        self.own = min(size - self.extras, len(data.train))
        self.extras = round(self.extras * self.own / (size - self.extras))
        self.batch_size = self.own + self.extras
        self._epoch, self._order = -1, np.empty(0, np.int64)
        lazy = any(isinstance(s.pixels, LazyImages) for s in (data.train, data.extra) if s)
        # A thread is worth its cost only where a batch takes long to make.
        self._loader = ThreadPoolExecutor(1) if lazy or settings.train.randaugment else None
        self._ahead: tuple[object, Future[Batch]] | None = None

    def __len__(self) -> int:
        return len(self.data.train) // self.own

    def load(self, step: int, rows: slice) -> Batch:
        """Some rows of a step's batch. The next step's are made while this one trains."""
        if not self._loader:
            return self.make(step, rows)
        if self._ahead and self._ahead[0] == (step, rows):
            batch = self._ahead[1]
        else:
            batch = self._loader.submit(self.make, step, rows)
        self._ahead = (step + 1, rows), self._loader.submit(self.make, step + 1, rows)
        return batch.result()

    def make(self, step: int, rows: slice) -> Batch:
        train, places = self.settings.train, np.arange(self.batch_size)[rows]
        if not (train.mixup or train.cutmix):
            return self._augmented(step, places)
        # An image's partner is the one at the other end of the batch, which another worker has.
        both = np.union1d(places, self.batch_size - 1 - places)
        (pixels, labels), own = self._augmented(step, both), np.searchsorted(both, places)
        mixed, share = augment.mix(
            pixels[own], pixels[::-1][own], train.mixup, train.cutmix, self._random(_MIXING, step)
        )
        one_hot = labels[:, None] == np.arange(len(self.data.classes))
        return mixed, (share * one_hot + (1 - share) * one_hot[::-1])[own].astype(np.float32)

    def _augmented(self, step: int, places: np.ndarray) -> Batch:
        pixels, labels = self._plain(step, places)
        if (kind := self.settings.data.augment) != "none":
            draws = self._random(_CROPS, step).random((self.batch_size, 3))[places]
            pixels = augment.crop_and_flip(pixels, draws, kind)
        if magnitude := self.settings.train.randaugment:
            seeds = self._random(_OPERATIONS, step).integers(2**32, size=self.batch_size)[places]
            pixels = augment.rand_augment(pixels, seeds, magnitude)
        return pixels, labels

    def _plain(self, step: int, places: np.ndarray) -> Batch:
        """`places` are in rising order. The extra images have the batch's last ones."""
        epoch, turn = divmod(step, len(self))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._shuffled(epoch)
        train, extra = self.data.train, self.data.extra
        rows = self._order[turn * self.own + places[places < self.own]]
        if not extra:
            return train.pixels[rows], train.labels[rows]
        drawn = self._random(_EXTRA, step).integers(len(extra), size=self.extras)
        drawn = drawn[places[places >= self.own] - self.own]
        return (
            np.concatenate([train.pixels[rows], extra.pixels[drawn]]),
            np.concatenate([train.labels[rows], extra.labels[drawn]]),
        )

    def _shuffled(self, epoch: int) -> np.ndarray:
        generator, labels = self._random(_ORDER, epoch), self.data.train.labels
        if not self.settings.data.balance:
            return generator.permutation(len(labels))
        weights = 1 / np.bincount(labels)[labels]
        return generator.choice(len(labels), len(labels), p=weights / weights.sum())

    def _random(self, stream: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, number])
