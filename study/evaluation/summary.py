"""What a finished evaluation found, as plain data."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

import study
from study.evaluation.attacker import FAST_AGAIN, Status
from study.evaluation.autoattack import (
    AUTOATTACK,
    FAST,
    FEWEST_CLASSES_FOR_DLR,
    MOST_TARGETS,
    TITLES,
)
from study.evaluation.schedule import Evaluation
from study.robust.scores import class_mean, is_collapsed, wilson_interval

# The library's own threshold for Square's share of the images.
MASKING_SHARE = 0.002
MOST_CLASSES_IN_A_MATRIX = 1000


def summarise(evaluation: Evaluation, classes: Sequence[str]) -> dict[str, Any]:
    progress, labels, settings = evaluation.progress, evaluation.split.labels, evaluation.settings
    headline = evaluation.headline
    clean, robust = progress.clean == labels, progress.standing(headline)
    attacked = attacked_predictions(evaluation)
    after = {
        attack: progress.standing(headline, None if attack == FAST else done)
        for done, attack in enumerate(evaluation.attacks, 1)
    }
    standard = after[AUTOATTACK[-1]] if evaluation.library_attacks == AUTOATTACK else None
    masked = _missed_by_gradients(evaluation) >= max(2, MASKING_SHARE * len(labels))
    collapsed = is_collapsed(progress.clean, labels)
    warnings = {
        "Gradients are masked: a search that uses none broke images that the gradient attacks "
        "missed. The true robust accuracy may be far lower.": masked,
        "The model has collapsed: it predicts one class for nearly every image.": collapsed,
    }
    return {
        "clean": float(clean.mean()),
        "robust": float(robust.mean()),
        "autoattack": None if standard is None else float(standard.mean()),
        "constant": float(np.bincount(labels).max() / len(labels)),
        "images": len(labels),
        "image_shape": list(evaluation.sample.shape[1:]),
        "norm": settings.norm,
        "epsilon": settings.epsilon,
        "attacks": list(evaluation.attacks),
        "method": TITLES[settings.preset],
        "clean_interval": _interval(clean),
        "robust_interval": _interval(robust),
        "autoattack_interval": None if standard is None else _interval(standard),
        "clean_class_mean": class_mean(clean, labels),
        "robust_class_mean": class_mean(robust, labels),
        "after_attack": {attack: float(standing.mean()) for attack, standing in after.items()},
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
    robust = progress.standing(evaluation.headline)
    return np.where(
        (progress.clean == progress.labels) & ~robust, progress.attacked, progress.clean
    )


def first_break(evaluation: Evaluation, index: int) -> tuple[float, str] | None:
    """The smallest radius at which an image fell, and the attack that did it."""
    radii, attacks = np.nonzero(evaluation.progress.status[..., index] == Status.BROKEN)
    if not len(radii):
        return None
    name = evaluation.progress.attacks[attacks[0]]
    return evaluation.radii[radii[0]], FAST if name == FAST_AGAIN else name


def _interval(standing: np.ndarray) -> list[float]:
    return list(wilson_interval(int(standing.sum()), len(standing)))


def _missed_by_gradients(evaluation: Evaluation) -> int:
    """The images that only Square broke, or without it only the searching rounds of `fast`."""
    progress, radius = evaluation.progress, evaluation.headline
    if "square" in evaluation.attacks:
        before = evaluation.attacks.index("square")
        return int(
            (progress.standing(radius, before) & ~progress.standing(radius, before + 1)).sum()
        )
    if FAST in evaluation.attacks:
        searched = progress.search_gains[radius] > 0
        again = progress.status_of(radius, FAST_AGAIN) != Status.UNTRIED
        return int((~progress.standing(radius) & (searched | again)).sum())
    return 0


def _adaptations(evaluation: Evaluation) -> list[str]:
    classes, scale, attacks = evaluation.classes, evaluation.logit_scale, evaluation.attacks
    longer = (
        FAST in attacks and evaluation.progress.status_of(evaluation.headline, FAST_AGAIN).any()
    )
    changes = {
        f"With {classes} classes, the targeted attacks try every wrong one.": (
            classes <= MOST_TARGETS
        ),
        f"APGD-T uses the margin loss, since DLR needs {FEWEST_CLASSES_FOR_DLR} classes.": (
            classes < FEWEST_CLASSES_FOR_DLR and "apgd-t" in attacks
        ),
        f"The attacks saw the logits times {scale:.3g}, which keeps gradients from vanishing.": (
            scale != 1 and "apgd-ce" in attacks
        ),
        "Gradients missed what a random search found, so the fast attack ran for longer.": longer,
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
