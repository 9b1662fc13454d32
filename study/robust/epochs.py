"""What each epoch reports, and which epoch is the best."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    epoch: int
    """Counted from 1."""
    robust_loss: float
    weight_term: float
    """γ‖θ‖² at the epoch's end."""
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


def best_epoch(history: Sequence[Epoch], min_clean: float = 0) -> Epoch:
    """The most robust on validation, among those that are fit to win if there are any."""
    return max(
        history,
        key=lambda e: (not e.collapsed, e.val_clean >= min_clean, e.val_robust, e.val_clean),
    )
