"""Accuracies, by image and by class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

COLLAPSED_SHARE = 0.97
NO_BETTER = "No better than the constant answer"


def class_mean(correct: np.ndarray, labels: np.ndarray) -> float:
    """The mean of the classes' accuracies, which ignoring a rare class cannot win."""
    sizes = np.bincount(labels)
    return float(np.mean(np.bincount(labels, correct)[sizes > 0] / sizes[sizes > 0]))


def is_collapsed(predictions: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the images of every class get one and the same answer, near enough."""
    commonest = np.bincount(predictions[predictions >= 0], minlength=1).argmax()
    several_classes = len(np.unique(labels)) > 1
    return several_classes and class_mean(predictions == commonest, labels) >= COLLAPSED_SHARE


def constant_warning(result: Mapping[str, Any]) -> str | None:
    """A sentence if the model's robust accuracy does not beat always giving the same answer.

    `result` has `clean`, `robust` and `constant`, and `robust_interval` if the noise is known.
    """
    clean, robust, constant = (result[key] for key in ("clean", "robust", "constant"))
    low, _ = result.get("robust_interval") or (robust, robust)
    rounding = 1e-9  # A mean of the classes may miss the constant's score by a last digit.
    if low > constant + rounding:
        return None
    if robust > constant + rounding:
        return (
            f"{NO_BETTER}, as far as these images can show: robust accuracy is {robust:.1%}, but "
            f"its 95% interval reaches down to {low:.1%}, and always naming one class scores "
            f"{constant:.1%}. More test images would settle it."
        )
    verdict = f"{NO_BETTER} under attack" if clean > constant + rounding else NO_BETTER
    return (
        f"{verdict}: always naming one class scores {constant:.1%} under any attack, and this "
        f"model has {clean:.1%} clean and {robust:.1%} robust accuracy."
    )


def wilson_interval(successes: float, count: float) -> tuple[float, float]:
    """A 95% interval for a share. Unlike the normal one, it holds near 0 and 1."""
    z = 1.959964
    centre = (successes + z**2 / 2) / (count + z**2)
    spread = z * (successes * (count - successes) / count + z**2 / 4) ** 0.5 / (count + z**2)
    share = successes / count
    return min(share, max(0.0, centre - spread)), max(share, min(1.0, centre + spread))


def crossed_interval(outcomes: np.ndarray, least: float) -> dict[str, float]:
    """The mean of a seeds × images matrix, with a 95% interval for other seeds and other images.

    The two sources of noise are added, with Welch's degrees of freedom. Chance that belongs to
    neither alone is counted in both, so the interval errs on the wide side.
    """
    from scipy.special import stdtrit  # Training need not wait for SciPy.

    sides = [means for means in (outcomes.mean(1), outcomes.mean(0)) if len(means) > 1]
    variances = np.array([means.var(ddof=1) / len(means) for means in sides])
    # With no disagreement at all, a share of 3/N could still have gone unseen.
    spread, centre = 3 / outcomes.shape[1], float(outcomes.mean())
    if total := variances.sum():
        freedom = total**2 / (variances**2 / [len(means) - 1 for means in sides]).sum()
        spread = float(stdtrit(freedom, 0.975) * total**0.5)
    return {"mean": centre, "low": max(least, centre - spread), "high": min(1.0, centre + spread)}
