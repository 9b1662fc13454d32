"""Phrases that the terminal, the tables and the report share."""

from typing import Any

NORMS = {"linf": "L∞", "l2": "L2"}


def radius(epsilon: float) -> str:
    return f"{epsilon:.4g} ({epsilon * 255:.3g}/255)"


def threat(norm: str, epsilon: float) -> str:
    return f"{NORMS[norm]}, ε = {radius(epsilon)}"


def extra_data_note(count: int | None) -> str | None:
    if not count:
        return None
    return f"Trained with {count:,} extra images, so not comparable with results without any."


def brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def listed(params: dict[str, Any]) -> str:
    return " ".join(f"{name}={brief(value)}" for name, value in params.items())
