"""The facts that a RobustBench submission asks for, and what keeps a result from being one."""

import math
from dataclasses import dataclass
from typing import Any

from study.results.methods import model_phrase
from study.results.wording import threat


@dataclass(frozen=True)
class Leaderboard:
    title: str
    classes: int
    telling_classes: tuple[str, ...]
    """It is known by any of these, so that a copy in folders or Parquet files is known too."""
    radii: dict[str, float]
    images: int
    side: int | None


LEADERBOARDS = (
    Leaderboard("CIFAR-10", 10, ("automobile",), {"linf": 8 / 255, "l2": 0.5}, 10_000, 32),
    Leaderboard("CIFAR-100", 100, ("aquarium_fish",), {"linf": 8 / 255}, 10_000, 32),
    Leaderboard(
        "ImageNet", 1000, ("n01440764", "tench, Tinca tinca"), {"linf": 4 / 255}, 5000, None
    ),
)


def submission(
    card: dict[str, Any], result: dict[str, Any] | None
) -> tuple[dict[str, str], list[str]]:
    """Both are empty for a model of another data set. `result` is judged."""
    classes, settings = card["classes"], card["settings"]
    for board in LEADERBOARDS:
        if len(classes) == board.classes and set(board.telling_classes) & set(classes):
            break
    else:
        return {}, []
    norm, epsilon = ((result or settings["evaluate"])[key] for key in ("norm", "epsilon"))
    standard = result and result["autoattack"]
    facts = {
        "Architecture": model_phrase(card),
        "Dataset": board.title,
        "Threat model": norm.title(),
        "eps": f"{epsilon * 255:.4g}/255" if norm == "linf" else f"{epsilon:g}",
        "Clean accuracy": f"{result['clean']:.2%}" if result else "not measured",
        "Robust accuracy": "not measured" if standard is None else f"{standard:.2%}",
        "Evaluation method": "AutoAttack, standard version",
        "Best known robust accuracy": f"{result['robust']:.2%}" if result else "not measured",
        "Additional data": _additional_data(card),
        "Forward passes": "1, with no randomness",
    }
    threats = " and ".join(threat(*each) for each in board.radii.items())
    gaps = {
        f"The leaderboard is for {threats}.": not math.isclose(
            epsilon, board.radii.get(norm, 0), rel_tol=1e-4
        ),
        "Run AutoAttack, with `python -m study.evaluate FOLDER`.": standard is None,
        f"It is scored on {board.images:,} test images.": result
        and result["images"] != board.images,
        f"There ε applies at {board.side}×{board.side} pixels. Train with that model.input_size.": (
            board.side not in (None, card["architecture"]["image_size"])
        ),
        "Score it on RobustBench's own test images, with the classes in its order. These came from "
        "your files, which may differ.": settings["data"]["source"] not in ("cifar10", "cifar100"),
    }
    return facts, [text for text, applies in gaps.items() if applies]


def _additional_data(card: dict[str, Any]) -> str:
    model, extra = card["settings"]["model"], card["data"]["images"].get("extra", 0)
    sources = {
        "whatever its starting weights were trained on": model["weights"] or model["pretrained"],
        f"{extra:,} extra images": extra,
    }
    used = " and ".join(text for text, applies in sources.items() if applies)
    return f"true: {used}" if used else "false"
