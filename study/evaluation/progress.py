"""An evaluation's progress: a few bytes for each image, saved so that it can resume."""

import time
import zipfile
from pathlib import Path

import numpy as np

from study.evaluation.attacker import EXAMPLES, FAST_AGAIN, BatchResult, Status, pick_examples
from study.evaluation.autoattack import FAST
from study.files import replacing

SECONDS_BETWEEN_SAVES = 1.0
_ARRAYS = ("clean", "gaps", "attacked", "shares", "search_gains")


class Progress:
    def __init__(
        self,
        labels: np.ndarray,
        radii: tuple[float, ...],
        attacks: tuple[str, ...],
        probe: np.ndarray,
        path: Path | None,
    ) -> None:
        """`probe` is the model's logits on a few images. Progress made under others is ignored."""
        self.labels, self.radii = labels, radii
        self.attacks = attacks + (FAST_AGAIN,) * (FAST in attacks)
        self.probe, self.path = probe, path
        self.clean = np.full(len(labels), -1, np.int64)
        self.gaps = np.zeros(len(labels), np.float32)
        self.attacked = np.full(len(labels), -1, np.int64)
        self.status = np.zeros((len(radii), len(self.attacks), len(labels)), np.int8)
        self.shares = np.zeros((len(radii), len(labels)), np.float32)
        """The share of each image's margin that `fast` left at each radius."""
        self.search_gains = np.zeros_like(self.shares)
        """The share that its search removed after its gradients could get no further."""
        self.reruns = 0
        self.examples: dict[int, np.ndarray] = {}
        self._saved_at = time.monotonic()
        if path and path.exists():
            self._load(path)

    def standing(self, radius: int, attacks: int | None = None) -> np.ndarray:
        """Correct images that withstood the first `attacks`, up to and including this radius."""
        broken = self.status[: radius + 1, :attacks] == Status.BROKEN
        return (self.clean == self.labels) & ~broken.any((0, 1))

    def undecided(self) -> np.ndarray:
        """By radius, the images that fell at none up to it, and withstood `fast` at none above."""
        fallen = np.logical_or.accumulate((self.status == Status.BROKEN).any(1))
        standing = (self.clean == self.labels) & ~fallen
        held = standing & (self.status[:, self.attacks.index(FAST)] == Status.HELD)
        standing[:-1] &= ~np.logical_or.accumulate(held[:0:-1])[::-1]
        return standing

    def status_of(self, radius: int, attack: str) -> np.ndarray:
        return self.status[radius, self.attacks.index(attack)]

    def enter(self, result: BatchResult) -> None:
        attack, indices = result.attack, result.indices
        if attack is None:
            self.clean[indices], self.gaps[indices] = result.predictions, result.findings
        else:
            radius = self.radii.index(attack.ball.radius)
            self.status_of(radius, attack.name)[indices] = result.findings
            broken = result.findings == Status.BROKEN
            self.attacked[indices[broken]] = result.predictions[broken]
            self.reruns += attack.on_float32 * len(indices)
            self._keep_examples(indices[broken], result.examples)
            if result.measures is not None:
                self.shares[radius, indices] = result.measures[0]
                if attack.name == FAST:
                    self.search_gains[radius, indices] = result.measures[1]
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
            self.save()

    def _keep_examples(self, broken: np.ndarray, new: dict[int, np.ndarray]) -> None:
        """Those at the smallest radii come first, since they suit every radius."""
        examples = {i: point for i, point in self.examples.items() if i not in broken} | new
        by_radius: list[list[int]] = [[] for _ in self.radii]
        for index in examples:
            by_radius[(self.status[..., index] == Status.BROKEN).any(1).argmax()].append(index)
        kept = [index for indices in by_radius for index in pick_examples(indices)]
        self.examples = {index: examples[index] for index in kept[:EXAMPLES]}

    def save(self) -> None:
        if self.path:
            with replacing(self.path) as file:
                np.savez(
                    file,
                    probe=self.probe,
                    status=self.status,
                    reruns=self.reruns,
                    example_indices=list(self.examples),
                    examples=list(self.examples.values()),
                    **{name: getattr(self, name) for name in _ARRAYS},
                )
        self._saved_at = time.monotonic()

    def _load(self, path: Path) -> None:
        try:
            with np.load(path) as file:
                saved = dict(file)
        except (ValueError, EOFError, zipfile.BadZipFile):
            return  # Damaged progress only costs its time again.
        tolerance = 1e-4 * np.abs(self.probe).max()
        if np.allclose(saved["probe"], self.probe, rtol=0, atol=tolerance):
            # Progress from before `fast` existed lacks its arrays, and its rows of the status.
            vars(self).update({name: saved[name] for name in _ARRAYS if name in saved})
            self.status[:, : saved["status"].shape[1]] = saved["status"]
            self.reruns = int(saved["reruns"])
            indices = saved["example_indices"].tolist()
            self.examples = dict(zip(indices, saved["examples"], strict=True))
