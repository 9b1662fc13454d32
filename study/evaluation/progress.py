"""An evaluation's progress: a few bytes for each image, saved so that it can resume."""

import time
import zipfile
from pathlib import Path

import numpy as np

from study.evaluation.attacker import EXAMPLES, BatchResult, Status, pick_examples
from study.files import replacing

SECONDS_BETWEEN_SAVES = 1.0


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
        self.labels, self.radii, self.attacks = labels, radii, attacks
        self.probe, self.path = probe, path
        self.clean = np.full(len(labels), -1, np.int64)
        self.gaps = np.zeros(len(labels), np.float32)
        self.attacked = np.full(len(labels), -1, np.int64)
        self.status = np.zeros((len(radii), len(attacks), len(labels)), np.int8)
        self.reruns = 0
        self.examples: dict[int, np.ndarray] = {}
        self._saved_at = time.monotonic()
        if path and path.exists():
            self._load(path)

    def standing(self, radius: int, attacks: int | None = None) -> np.ndarray:
        """Correct images that withstood all smaller radii, and this one's first `attacks`."""
        broken = self.status == Status.BROKEN
        fallen = broken[:radius].any((0, 1)) | broken[radius, :attacks].any(0)
        return (self.clean == self.labels) & ~fallen

    def waiting(self, radius: int, attack: int, status: Status) -> np.ndarray:
        return np.flatnonzero(
            self.standing(radius, attack) & (self.status[radius, attack] == status)
        )

    def enter(self, verdict: BatchResult) -> None:
        attack, indices = verdict.attack, verdict.indices
        if attack is None:
            self.clean[indices], self.gaps[indices] = verdict.predictions, verdict.findings
        else:
            radius = self.radii.index(attack.ball.radius)
            self.status[radius, self.attacks.index(attack.name), indices] = verdict.findings
            broken = verdict.findings == Status.BROKEN
            self.attacked[indices[broken]] = verdict.predictions[broken]
            self.reruns += attack.on_float32 * len(indices)
            # Smaller radii come first and keep their places, so the examples suit every radius.
            examples = self.examples | verdict.examples
            earlier = (self.status[:radius] == Status.BROKEN).any((0, 1))
            older = [index for index in examples if earlier[index]]
            newer = pick_examples([index for index in examples if not earlier[index]])
            self.examples = {index: examples[index] for index in (older + newer)[:EXAMPLES]}
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self.path:
            with replacing(self.path) as file:
                np.savez(
                    file,
                    probe=self.probe,
                    clean=self.clean,
                    gaps=self.gaps,
                    attacked=self.attacked,
                    status=self.status,
                    reruns=self.reruns,
                    example_indices=list(self.examples),
                    examples=list(self.examples.values()),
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
            self.clean, self.gaps, self.attacked = saved["clean"], saved["gaps"], saved["attacked"]
            self.status, self.reruns = saved["status"], int(saved["reruns"])
            indices = saved["example_indices"].tolist()
            self.examples = dict(zip(indices, saved["examples"], strict=True))
