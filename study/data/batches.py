"""Training batches. Each depends only on the seed and its step, not on workers or restarts."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from study.data.splits import Split


def shard(count: int, rank: int, workers: int) -> slice:
    """One worker's rows. The shards cover every row once, with no padding."""
    return slice(count * rank // workers, count * (rank + 1) // workers)


@dataclass
class Batches:
    """Full batches in a new order each epoch. The few images left over sit that epoch out."""

    split: Split
    batch_size: int
    augment: str
    seed: int

    def __post_init__(self) -> None:
        self.batch_size = min(self.batch_size, len(self.split))
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self.split) // self.batch_size

    def load(self, step: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Pixels and labels for some rows of a step's batch."""
        epoch, place = divmod(step, len(self))
        if epoch != self._epoch:
            order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.split))
            self._epoch, self._order = epoch, order
        indices = self._order[place * self.batch_size :][: self.batch_size][rows]
        pixels = self.split.pixels[indices]
        if self.augment != "none":
            draws = np.random.default_rng([self.seed, 1, step]).random((self.batch_size, 3))[rows]
            pixels = _crop(pixels, draws[:, :2])
            if self.augment == "crop_flip":
                flipped = draws[:, 2] < 0.5
                pixels[flipped] = pixels[flipped][..., ::-1]
        return pixels, self.split.labels[indices]


def _crop(pixels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    size = pixels.shape[-1]
    margin = max(1, size // 8)
    padded = np.pad(pixels, [(0, 0), (0, 0), (margin, margin), (margin, margin)])
    top, left = (draws * (2 * margin + 1)).astype(int).T
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    return np.ascontiguousarray(windows[np.arange(len(pixels)), :, top, left])
