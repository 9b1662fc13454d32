"""Phrases that the terminal, the tables and the report share."""

from collections.abc import Iterable, Mapping
from typing import Any

from study.robust.scores import constant_warning

NORMS = {"linf": "L∞", "l2": "L2"}
SETTINGS_LEGEND = (
    "Epsilon is the attack's radius in training. Gamma (γ) weighs a penalty on large weights. "
    "Sigma (σ) weighs one on TrH, the trace of the loss's Hessian, which favours flat minima."
)


def radius(epsilon: float) -> str:
    return f"{epsilon:.4g} ({epsilon * 255:.3g}/255)"


def threat(norm: str, epsilon: float) -> str:
    return f"{NORMS[norm]}, ε = {radius(epsilon)}"


def threat_of(result: Mapping[str, Any]) -> str:
    """With the size and channels at which ε applies, if the result records them."""
    text = threat(result["norm"], result["epsilon"])
    if not (shape := result.get("image_shape")):
        return text
    if len(shape) != 3:
        return f"{text}, on inputs of shape {'×'.join(map(str, shape))}"
    channels, height, width = shape
    return f"{text}, at {height}×{width} pixels in {channels} channel{'s' * (channels != 1)}"


def attacks_of(result: Mapping[str, Any]) -> str:
    """What `robust` withstood. The standard preset runs `fast` after AutoAttack."""
    if result["method"] == "AutoAttack" and "fast" in result.get("after_attack", ()):
        return "AutoAttack + fast"
    return "the fast attack" if result["method"] == "Fast attack" else result["method"]


def curve_attacks_of(result: Mapping[str, Any]) -> str:
    if (attacks := attacks_of(result)) != "AutoAttack + fast":
        return attacks
    return f"{attacks} at ε = {result['epsilon']:.4g}, and the fast attack at any other"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f} points".replace("-", "−")


def beside_constant(clean: float, robust: float, constant: float) -> str:
    """One sentence. For accuracies that are means of the classes, `constant` is 1 / classes."""
    return constant_warning({"clean": clean, "robust": robust, "constant": constant}) or (
        f"The model has {clean:.1%} clean and {robust:.1%} robust accuracy, where the constant "
        f"answer (always naming one class) scores {constant:.1%}."
    )


def extra_data_note(count: int | None) -> str | None:
    if not count:
        return None
    return f"Trained with {count:,} extra images, so not comparable with results without any."


def brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def listed(params: dict[str, Any]) -> str:
    return " ".join(f"{name}={brief(value)}" for name, value in params.items())


def joined(phrases: Iterable[str]) -> str:
    """As in "a, b and c". Empty ones are left out."""
    *rest, last = list(filter(None, phrases)) or [""]
    return f"{', '.join(rest)} and {last}" if rest else last


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"
