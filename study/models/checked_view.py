"""Low-precision predictions whose close calls are settled in float32."""

import torch
from torch import Tensor

from study.models.classifier import Classifier
from study.models.fast.view import FastView

MEASURED_IMAGES = 16
# An answer is kept if its lead is this many times the largest rounding error that has been seen.
SAFETY = 1.5


class CheckedView:
    """The fast view's logits, or the model's own where rounding may have changed the answer.

    The first images run on both, which measures the rounding. So does every close call.
    """

    def __init__(self, model: Classifier) -> None:
        self.model, self.measured, self.rounding = model, 0, 0.0
        self.view: FastView | None = None

    def __call__(self, images: Tensor) -> Tensor:
        self.view = self.view or FastView(self.model, images[:1])
        logits = self.view(images)
        leads = logits.topk(2).values.diff().abs()[:, 0]
        if self.measured < MEASURED_IMAGES:
            leads[:MEASURED_IMAGES] = 0
        is_exact = torch.zeros_like(leads, dtype=torch.bool)
        while (close := ~is_exact & ~(leads > SAFETY * self.rounding)).any():
            exact = self.model(images[close])
            errors = exact - logits[close]
            worst = (errors.amax(1) - errors.amin(1)).nan_to_num(torch.inf).max().item()
            self.rounding, self.measured = max(self.rounding, worst), self.measured + len(exact)
            logits[close], is_exact[close] = exact, True
        return logits
