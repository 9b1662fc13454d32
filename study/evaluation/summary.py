"""What a finished evaluation found, as plain data."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

import study
from study.evaluation.attacker import Status
from study.evaluation.autoattack import FEWEST_CLASSES_FOR_DLR, MOST_TARGETS, TITLES
from study.evaluation.schedule import Evaluation
from study.robust.scores import class_mean, is_collapsed, wilson_interval

# The library's own threshold for Square's share of the images.
MASKING_SHARE = 0.002
MOST_CLASSES_IN_A_MATRIX = 1000


def summarise(evaluation: Evaluation, classes: Sequence[str]) -> dict[str, Any]:
    progress, labels, settings = evaluation.progress, evaluation.split.labels, evaluation.settings
    headline = evaluation.radii.index(settings.epsilon)
    clean, robust = progress.clean == labels, progress.standing(headline)
    attacked = attacked_predictions(evaluation)
    masked = _only_square_broke(evaluation, headline) >= max(2, MASKING_SHARE * len(labels))
    collapsed = is_collapsed(progress.clean, labels)
    warnings = {
        "Gradients are masked: Square, which uses none, broke images that the gradient attacks "
        "missed. The true robust accuracy may be far lower.": masked,
        "The model has collapsed: it predicts one class for nearly every image.": collapsed,
        "The model's output is random, and these attacks assume that it is not. The true robust "
        "accuracy may be far lower.": evaluation.randomised,
    }
    return {
        "clean": float(clean.mean()),
        "robust": float(robust.mean()),
        "constant": float(np.bincount(labels).max() / len(labels)),
        "images": len(labels),
        "image_shape": list(evaluation.sample.shape[1:]),
        "norm": settings.norm,
        "epsilon": settings.epsilon,
        "attacks": list(evaluation.attacks),
        "method": TITLES[settings.preset],
        "clean_interval": list(wilson_interval(int(clean.sum()), len(labels))),
        "robust_interval": list(wilson_interval(int(robust.sum()), len(labels))),
        "clean_class_mean": class_mean(clean, labels),
        "robust_class_mean": class_mean(robust, labels),
        "after_attack": {
            attack: float(progress.standing(headline, done).mean())
            for done, attack in enumerate(evaluation.attacks, 1)
        },
        "curve": [
            {"epsilon": radius, "robust": float(progress.standing(index).mean())}
            for index, radius in enumerate(evaluation.radii)
        ],
        "gradients_masked": bool(masked),
        "collapsed": collapsed,
        "warnings": [text for text, applies in warnings.items() if applies],
        "adaptations": _adaptations(evaluation),
        "float32_reruns": progress.reruns,
        "seed": evaluation.seed,
        "weights_sha256": evaluation.weights,
        "data_sha256": evaluation.split.fingerprint,
        "versions": {"study": study.__version__}
        | {name: version(name) for name in ("torch", "timm", "pyautoattack")},
        "by_class": _by_class(classes, labels, clean, robust),
        "confusion": None
        if len(classes) > MOST_CLASSES_IN_A_MATRIX
        else {
            "classes": list(classes),
            "clean": _confusion(labels, progress.clean, len(classes)),
            "attacked": _confusion(labels, attacked, len(classes)),
        },
    }


def attacked_predictions(evaluation: Evaluation) -> np.ndarray:
    """The answer to each image's worst point within the headline radius."""
    progress = evaluation.progress
    robust = progress.standing(evaluation.radii.index(evaluation.settings.epsilon))
    return np.where(
        (progress.clean == progress.labels) & ~robust, progress.attacked, progress.clean
    )


def first_break(evaluation: Evaluation, index: int) -> tuple[float, str] | None:
    """The smallest radius at which an image fell, and the attack that did it."""
    radii, attacks = np.nonzero(evaluation.progress.status[..., index] == Status.BROKEN)
    return (evaluation.radii[radii[0]], evaluation.attacks[attacks[0]]) if len(radii) else None


def _only_square_broke(evaluation: Evaluation, headline: int) -> int:
    if evaluation.attacks[-1] != "square":
        return 0
    progress = evaluation.progress
    return sum(
        int((progress.standing(r, -1) & ~progress.standing(r)).sum()) for r in range(headline + 1)
    )


def _adaptations(evaluation: Evaluation) -> list[str]:
    classes, scale = evaluation.classes, evaluation.logit_scale
    changes = {
        f"With {classes} classes, the targeted attacks try every wrong one.": (
            classes <= MOST_TARGETS
        ),
        f"APGD-T uses the margin loss, since DLR needs {FEWEST_CLASSES_FOR_DLR} classes.": (
            classes < FEWEST_CLASSES_FOR_DLR
        ),
        f"The attacks saw the logits times {scale:.3g}, which keeps gradients from vanishing.": (
            scale != 1
        ),
    }
    return [text for text, applies in changes.items() if applies]


def _by_class(
    classes: Sequence[str], labels: np.ndarray, clean: np.ndarray, robust: np.ndarray
) -> dict[str, dict[str, float]]:
    counts = [np.bincount(labels, weights).tolist() for weights in (None, clean, robust)]
    return {
        name: {"images": images, "clean": right / images, "robust": standing / images}
        for name, images, right, standing in zip(classes, *counts, strict=False)
        if images
    }


def _confusion(labels: np.ndarray, predictions: np.ndarray, classes: int) -> list[list[int]]:
    """A row for each true class, and a column for each predicted one."""
    counts = np.bincount(labels * classes + predictions, minlength=classes**2)
    return counts.reshape(classes, classes).tolist()
