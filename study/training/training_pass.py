"""The pass whose gradient trains the weights: in mixed precision, and by the quickest way."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from study.models.classifier import Classifier
from study.models.fast.tuning import FastPath
from study.models.hardware import mixed_precision


class _Features(nn.Module):
    def __init__(self, model: Classifier, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.dtype = model, dtype

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(images.device, self.dtype):
            return self.model.features(images)


class TrainingPass(nn.Module):
    """A module of its own, since DistributedDataParallel watches only `forward`."""

    def __init__(
        self, model: Classifier, dtype: torch.dtype, steps: int, wants_fast_path: bool | None
    ) -> None:
        super().__init__()
        self.features, self.steps = _Features(model, dtype), steps
        self.has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in model.modules())
        head = set(model.head.parameters())
        weights = [weight for weight in model.parameters() if weight not in head]
        # Trying a fast path would move BatchNorm's statistics.
        wanted = not self.has_batch_norm and wants_fast_path
        self.path = FastPath("The training pass", self.features, wanted, weights)

    @property
    def dtype(self) -> torch.dtype:
        return self.features.dtype

    def leave_float16(self) -> None:
        self.features.dtype = torch.float32
        self.path.drop("it was made for float16")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled() and not self.path.is_chosen:
            with torch.random.fork_rng([images.device] if images.is_cuda else []):
                self.path.choose(images.detach(), self.steps, self.dtype)
        features = self.path.model(images)
        return features, self.features.model.head(features)
