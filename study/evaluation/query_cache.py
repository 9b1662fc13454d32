"""Answers a query that was asked before without running the model again.

Square's L∞ queries change one small window to a corner of the ball. A tiny image has far fewer
such changes than the attack has queries, so most are repeats.
"""

import numpy as np
import torch
from torch import Tensor

from study.robust.attacks import Model

# In a larger image there are more windows than queries, and looking costs more than it finds.
MOST_VALUES = 32 * 32
MOST_BYTES, BYTES_FOR_A_KEY = 64 << 20, 150
# Two ways to the same corner differ in a pixel's last bit, which must not make a new query.
LEVELS_IN_A_RADIUS = 4096


def with_query_cache(model: Model, radius: float) -> Model:
    """For a deterministic model on a CPU, and no gradients."""
    known: dict[int, bytes] = {}

    def logits(images: Tensor) -> Tensor:
        levels = np.rint(images.numpy() * np.float32(LEVELS_IN_A_RADIUS / radius))
        keys = [hash(image.tobytes()) for image in levels]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            for row, values in zip(new, model(images[new]).numpy(), strict=True):
                known[keys[row]] = values.tobytes()
        answers = [known[key] for key in keys]
        if len(known) * (BYTES_FOR_A_KEY + len(answers[0])) > MOST_BYTES:
            known.clear()
        return torch.frombuffer(bytearray().join(answers), dtype=torch.float32).view(len(keys), -1)

    return logits
