"""Phrases that the terminal, the tables and the report share."""

from typing import Any

from study.robust.scores import constant_warning

NORMS = {"linf": "L∞", "l2": "L2"}


def radius(epsilon: float) -> str:
    return f"{epsilon:.4g} ({epsilon * 255:.3g}/255)"


def threat(norm: str, epsilon: float) -> str:
    return f"{NORMS[norm]}, ε = {radius(epsilon)}"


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
