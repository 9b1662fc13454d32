"""summary.json: each stage's result. docs/study-folder.md describes the fields."""

from typing import Any, NotRequired, TypedDict

FORMAT = 1
SUMMARY = "summary.json"


class Best(TypedDict):
    trial: int
    params: dict[str, Any]
    evaluation: dict[str, Any]
    validation: dict[str, Any]


class FrontPoint(TypedDict):
    trial: int
    val_clean: float
    val_robust: float


class Ordinary(TypedDict):
    clean: float
    robust: float
    clean_interval: list[float]
    robust_interval: list[float]
    collapsed: bool
    method: str
    clean_given_up: float
    robust_gained: float


class Comparison(TypedDict):
    method: str
    images: int
    image_shape: list[int]
    constant: float
    norm: str
    epsilon: float
    extra_training_images: int
    seeds: list[int]
    arms: list[dict[str, Any]]


class Summary(TypedDict):
    format: int
    name: str
    best: Best
    data: dict[str, Any]
    trials: dict[str, int]
    front: list[FrontPoint]
    unconfirmed: NotRequired[bool]
    """The evaluation is the `fast` one, and AutoAttack has yet to follow."""
    earlier_winners: NotRequired[list[int]]
    """Other trials that have been scored on the test images."""
    ordinary: NotRequired[Ordinary]
    comparison: NotRequired[Comparison]
