"""The optimisers, and the schedules."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from study.models.classifier import Classifier
from study.settings.sections.train import TrainSettings

# Jordan et al. (2024): each step of this quintic moves a matrix's singular values towards 1.
_QUINTIC = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
# Adam's updates have about this root mean square, so one learning rate serves both.
ADAM_RMS = 0.2


def warmup(step: int, steps: int, share: float) -> float:
    """Rises evenly to 1 over the first `share` of the steps."""
    return min(1.0, (step + 1) / max(1.0, share * steps))


def learning_rate_at(step: int, steps: int, train: TrainSettings) -> float:
    rising = train.learning_rate_warmup * steps
    decayed = max(0.0, step - rising) / max(1.0, steps - rising)
    left = 1 - decayed if train.schedule == "linear" else (1 + math.cos(math.pi * decayed)) / 2
    return train.learning_rate * (warmup(step, steps, train.learning_rate_warmup) * left)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix of a stack with its larger singular values brought near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    a, b, c = _QUINTIC
    matrices = matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


class Muon(torch.optim.Adam):
    """Orthogonalised momentum for the inner linear layers, and Adam for all other weights.

    torch's own Muon cannot treat the query, key and value of one fused layer apart, and always
    computes in bfloat16, which is slow on a CPU that lacks it.
    """

    def __init__(self, model: Classifier, momentum: float, dtype: torch.dtype) -> None:
        super().__init__(model.parameters(), betas=(momentum, 0.999), fused=True)
        self.momentum, self.dtype = momentum, dtype
        # Matrices of one shape are orthogonalised together, in few kernels.
        self.by_shape: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear) and layer is not model.head:
                is_fused = name.endswith("qkv") and layer.out_features % 3 == 0
                rows = layer.out_features // (3 if is_fused else 1)
                self.by_shape[rows, layer.in_features].append(layer.weight)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for shape, weights in self.by_shape.items():
            if used := [weight for weight in weights if weight.grad is not None]:
                self._update(used, shape)
        super().step()

    def _update(self, weights: list[Tensor], shape: tuple[int, int]) -> None:
        gradients: list[Any] = [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                # Adam expects a `step` in every weight's state when it loads one.
                self.state[weight] = {"step": torch.zeros(()), "mean": torch.zeros_like(weight)}
            weight.grad = None  # So that Adam passes over it.
        means = [self.state[weight]["mean"] for weight in weights]
        torch._foreach_lerp_(means, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, means, self.momentum)  # Nesterov's look ahead.
        stack = torch.cat([gradient.to(self.dtype) for gradient in gradients]).view(-1, *shape)
        moves = orthogonalised(stack).reshape(-1, shape[1]).float().split(list(map(len, weights)))
        rate = self.param_groups[0]["lr"] * ADAM_RMS * math.sqrt(max(shape))
        torch._foreach_add_(weights, moves, alpha=-rate)


def new_optimizer(
    model: Classifier, train: TrainSettings, dtype: torch.dtype
) -> torch.optim.Optimizer:
    """`dtype` is that of the model's matrix products."""
    if train.optimizer == "muon":
        return Muon(model, train.momentum, dtype if dtype == torch.bfloat16 else torch.float32)
    if train.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=train.momentum, fused=True)
    return torch.optim.Adam(model.parameters(), betas=(train.momentum, 0.999), fused=True)


@torch.no_grad()
def update(optimizer: torch.optim.Optimizer, step: int, steps: int, train: TrainSettings) -> None:
    """Apply the gradients at this step's learning rate, and clear them."""
    (group,) = optimizer.param_groups
    group["lr"] = learning_rate_at(step, steps, train)
    if train.weight_decay:
        matrices = [weight for weight in group["params"] if weight.ndim in (2, 4)]
        torch._foreach_mul_(matrices, 1 - group["lr"] * train.weight_decay)
    optimizer.step()
    optimizer.zero_grad()
