"""Makes the coming steps' images in a pool of threads, while the present step trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

STEPS_AHEAD = 3

Maker = Callable[[np.ndarray], np.ndarray]
"""Gives the images at some places of one step's batch."""


class Prefetcher:
    def __init__(self, side: int, threads: int, steps: int, pinned: bool) -> None:
        """`pinned` memory reaches a GPU without making it wait."""
        self.side, self.steps, self.pinned = side, steps, pinned
        self._pool = ThreadPoolExecutor(threads)
        # Each part stays in a core's cache through all augmentations.
        self._part = max(1, 2**18 // side**2)
        self._started: dict[tuple[int, bytes], tuple[Tensor, list[Future[None]]]] = {}

    def take(self, step: int, places: np.ndarray, maker_for: Callable[[int], Maker]) -> Tensor:
        coming = range(step + 1, min(step + 1 + STEPS_AHEAD, self.steps))
        wanted = [(each, places.tobytes()) for each in (step, *coming)]
        for key in self._started.keys() - wanted:
            for part in self._started.pop(key)[1]:
                part.cancel()
        for key in wanted:
            if key not in self._started:
                self._started[key] = self._start(maker_for(key[0]), places)
        pixels, parts = self._started.pop(wanted[0])
        for part in parts:
            part.result()
        return pixels

    def _start(self, make: Maker, places: np.ndarray) -> tuple[Tensor, list[Future[None]]]:
        shape = (len(places), 3, self.side, self.side)
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self.pinned)
        array = pixels.numpy()

        def fill(start: int) -> None:
            rows = slice(start, start + self._part)
            array[rows] = make(places[rows])

        starts = range(0, len(places), self._part)
        return pixels, [self._pool.submit(fill, start) for start in starts]
