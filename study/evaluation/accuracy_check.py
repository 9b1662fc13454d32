"""Refuses to attack a model whose clean accuracy shows that it does not fit the labels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import betainc
from torch import nn

from study.data.splits import Split
from study.errors import InputError, some
from study.models.hardware import attack_batch_size, best_device, to_images
from study.models.memory import BatchLimit
from study.models.modules import frozen_copy
from study.robust.scores import class_mean

MOST_IMAGES = 512
FEWEST_IMAGES = 25
"""Fewer are a dry run. Its result says that it is no better than the constant answer."""
SIGNIFICANCE = 0.01
USUAL_ORDER_GAIN, OTHER_ORDER_GAIN = 0.02, 0.15
"""The rise in accuracy that shows an order to be the model's."""


@dataclass(frozen=True)
class Advice:
    """What the caller's user can change."""

    order: str
    other_causes: str


def check_accuracy(model: nn.Module, split: Split, names: Sequence[str], advice: Advice) -> None:
    """`names` has the class of each logit. With too few images to tell, it passes."""
    rows = _balanced_sample(split.labels)
    logits, labels = _logits(model, split, rows), split.labels[rows]
    if (logits == logits[0]).all():
        return  # No order or preprocessing could matter, and the result says that it collapsed.
    answers = logits.argmax(1)

    def compare(description: str, other_labels: np.ndarray, least_gain: float) -> None:
        other, own = answers == other_labels, answers == labels
        if _is_far_better(other, own, least_gain):
            raise InputError(
                "The classes seem to be in another order than the model's logits. On "
                f"{len(rows):,} images its clean accuracy is {own.mean():.1%}, but "
                f"{other.mean():.1%} with {description}. {advice.order}"
            )

    for description, order in _usual_orders(names):
        compare(description, order[labels], USUAL_ORDER_GAIN)
    accuracy, chance = class_mean(answers == labels, labels), _chance(answers, labels, len(names))
    if len(rows) >= FEWEST_IMAGES and _is_near_chance(accuracy, chance, labels):
        raise InputError(
            f"The model's clean accuracy is near chance: {accuracy:.1%} over the classes of "
            f"{len(rows):,} images, where guessing gives {chance:.1%}. The likely causes are the "
            f"classes' order, the preprocessing and the images' shape. {advice.order} "
            f"{advice.other_causes}"
        )
    if len(np.unique(labels)) > 1:
        compare(*_learnt_order(answers, labels, names), OTHER_ORDER_GAIN)


def _balanced_sample(labels: np.ndarray) -> np.ndarray:
    """Rows taken from each class in turn."""
    rows = np.random.default_rng(0).permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    place_in_class = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return np.sort(rows[np.lexsort((rows, place_in_class))[:MOST_IMAGES]])


@torch.no_grad()
def _logits(model: nn.Module, split: Split, rows: np.ndarray) -> np.ndarray:
    device = best_device()
    model = frozen_copy(model).to(device).float()
    limit = BatchLimit("attacks", attack_batch_size(split.pixels[rows[:1]].shape[-1], device))

    def classify(size: int) -> list[torch.Tensor]:
        batches = (split.pixels[rows[at : at + size]] for at in range(0, len(rows), size))
        return [model(to_images(batch, device)).float().cpu() for batch in batches]

    return torch.cat(limit.attempt(classify, len(rows))).numpy()


def _usual_orders(names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each order's description, and each class's logit under it."""
    orders = {
        "in numeric order": sorted(names, key=_natural),
        "sorted as text": sorted(names),
        "sorted without regard to case": sorted(names, key=str.casefold),
    }
    for description, order in orders.items():
        logit = {name: place for place, name in enumerate(order)}
        yield f"them {description} ({some(order, 12)})", np.array([logit[name] for name in names])


def _learnt_order(
    answers: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> tuple[str, np.ndarray]:
    """The description of the order that fits best, and each image's logit under it."""
    best = _best_order(answers, labels, len(names))
    moves = (f"{names[c]} as logit {best[c]}" for c in np.unique(labels) if best[c] != c)
    # Some order always fits the images that it is learnt on, so each half gets the other's.
    half = np.argsort(np.argsort(labels, kind="stable")) % 2 == 0
    first, second = (_best_order(answers[rows], labels[rows], len(names)) for rows in (half, ~half))
    return some(moves, 12), np.where(half, second[labels], first[labels])


def _natural(name: str) -> list[str | int]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name))]


def _best_order(answers: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """A logit for each class, all different, under which the most answers are right."""
    involved, places = np.unique([labels, answers], return_inverse=True)
    counts = 0.5 * np.eye(len(involved))  # A tie leaves a class where it is.
    np.add.at(counts, tuple(places.reshape(2, -1)), 1)
    order = np.arange(classes)
    order[involved] = involved[linear_sum_assignment(counts, maximize=True)[1]]
    return order


def _is_far_better(other: np.ndarray, own: np.ndarray, least_gain: float) -> bool:
    """By McNemar's exact test, on which images are right."""
    won, lost = (other & ~own).sum(), (own & ~other).sum()
    return (
        won - lost >= least_gain * len(own) and _at_least(won, won + lost, 0.5) < SIGNIFICANCE / 5
    )


def _chance(answers: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """The mean accuracy over the classes if these answers were dealt to the images at random."""
    present = np.unique(labels)
    share = class_mean(np.isin(answers, present), labels) / len(present)
    return max(1 / classes, share if len(present) > 1 else 0)


def _is_near_chance(accuracy: float, chance: float, labels: np.ndarray) -> bool:
    """Guessing could have scored this, and a model halfway from guessing to perfect could not."""
    sizes = np.unique(labels, return_counts=True)[1]
    count = len(sizes) ** 2 / (1 / sizes).sum()  # Evenly spread images that would tell as much.
    right = accuracy * count
    could_be_guessing = _at_least(right, count, chance) > SIGNIFICANCE
    could_be_good = _at_least(count - right, count, (1 - chance) / 2) > 2 * SIGNIFICANCE
    return could_be_guessing and not could_be_good


def _at_least(successes: float, count: float, probability: float) -> float:
    """The binomial tail, for counts that need not be whole."""
    return float(betainc(successes, count - successes + 1, probability)) if successes > 0 else 1.0
