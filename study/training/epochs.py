"""What each epoch reports, and which epoch is the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass(frozen=True)
class Epoch:
    epoch: int
    """Counted from 1."""
    robust_loss: float
    weight_term: float
    """γ‖θ‖², from the prior's centre, at the epoch's end."""
    trh_term: float
    """(σ²/2)·TrH."""
    trh: float
    val_clean: float
    """The mean of the classes' accuracies, like `val_robust`."""
    val_robust: float
    val_clean_plain: float
    """The plain share of images, like `val_robust_plain`."""
    val_robust_plain: float
    collapsed: bool
    images_per_second: float
    seconds: float
    """Training and validation together."""
    training_seconds: float = 0.0
    beta: float | None = None
    """The bound's β = 1/(2γσ²), which is undefined if either is 0."""
    train_robust: float | None = None
    """`val_robust`, measured on training images. Only some epochs have it."""
    layer_trh: dict[str, list[float]] = field(default_factory=dict)
    """Each layer's estimate and its standard error, if they were asked for."""

    @property
    def generalisation_gap(self) -> float | None:
        return None if self.train_robust is None else self.train_robust - self.val_robust

    def metrics(self) -> dict[str, float]:
        """Every number that the epoch has, by the name under which it is logged."""
        values = vars(self) | {
            "objective": self.robust_loss + self.weight_term + self.trh_term,
            "generalisation_gap": self.generalisation_gap,
        }
        values |= {f"layer_trh/{name}": mean for name, (mean, _) in self.layer_trh.items()}
        del values["epoch"], values["layer_trh"]
        return {name: float(value) for name, value in values.items() if value is not None}


def best_epoch(history: Sequence[Epoch], min_clean: float = 0) -> Epoch:
    """The most robust on validation, among those that reach `min_clean` or come closest."""
    return max(
        history,
        key=lambda e: (not e.collapsed, min(e.val_clean, min_clean), e.val_robust, e.val_clean),
    )


def robustness_collapse(history: Sequence[Epoch]) -> str | None:
    """Says when robust accuracy lost over half its value, and ten points, in one epoch."""
    for before, after in pairwise(history):
        if after.val_robust < min(before.val_robust / 2, before.val_robust - 0.1):
            return (
                f"Robustness collapsed in epoch {after.epoch}, from {before.val_robust:.1%} to "
                f"{after.val_robust:.1%}."
            )
    return None
