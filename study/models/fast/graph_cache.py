"""CUDA graphs for the small batches that validation and evaluation meet again and again."""

from collections import Counter

from torch import Tensor

from study.models.fast.graphed import Graphed
from study.models.fast.tuning import LEAST_SPEEDUP, prove
from study.models.fast.view import FastView
from study.models.memory import Model

# Capturing and proving a graph costs about as many passes.
PASSES_BEFORE_CAPTURE = 20
# Each graph keeps its activations. Those of all padded sizes up to this share of the largest batch
# that fits take under half as much as that batch. A larger batch keeps the GPU busy anyway.
SHARE_OF_ROOM = 1 / 16


class GraphCache:
    def __init__(self) -> None:
        self.passes: Counter[tuple[FastView, int]] = Counter()
        self.graphs: dict[tuple[FastView, int], Model] = {}

    def running(self, view: Model, room: int) -> Model:
        """The same function. `room` is how many images fit in one pass."""
        # Another network may do things between its kernels that a graph would leave out.
        if not (isinstance(view, FastView) and view.lean):
            return view

        def run(images: Tensor) -> Tensor:
            key = view, len(images)
            if images.is_cuda and len(images) <= SHARE_OF_ROOM * room:
                self.passes[key] += 1
                if self.passes[key] == PASSES_BEFORE_CAPTURE:
                    proof = prove(lambda: Graphed(view, images), view, images.detach())
                    if proof.model and proof.speedup >= LEAST_SPEEDUP:
                        self.graphs[key] = proof.model
            return self.graphs.get(key, view)(images)

        return run

    def clear(self) -> bool:
        """Whether that freed any memory. Those sizes are not captured again."""
        had_any = bool(self.graphs)
        self.graphs.clear()
        return had_any
