"""What a result means: beside the constant answer, validation and the ordinary model.

Every view reads its result through `judged`, and shows its `warnings` before any figure.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from study.results.wording import attacks_of, joined, plural, points
from study.robust.scores import constant_warning, wilson_interval

Result = dict[str, Any]
"""As in evaluation.json."""

FAR_BELOW, FEW_IMAGES = 0.1, 10
UNCONFIRMED = (
    "Not yet confirmed by AutoAttack: this early result is from the fast attack alone, and may "
    "still fall. Do not publish it."
)


class Figure(NamedTuple):
    title: str
    value: float
    detail: str


def judged(
    result: Result, validation: dict[str, Any] | None = None, val_images: int | None = None
) -> Result:
    """With the fields that earlier releases did not write, and the gravest warnings first."""
    older = {"constant": max(row["images"] for row in result["by_class"].values())}
    older["constant"] /= result["images"]
    was_standard = result["method"] == "AutoAttack" and "fast" not in result["after_attack"]
    older["autoattack"] = result["robust"] if was_standard else None
    older["autoattack_interval"] = result["robust_interval"] if was_standard else None
    result = result | {key: value for key, value in older.items() if key not in result}
    warnings = [constant_warning(result)]
    if validation and val_images:
        warnings.append(_below_validation(result, validation, val_images))
    return result | {"warnings": list(dict.fromkeys(filter(None, warnings + result["warnings"])))}


def judged_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """A study's summary with its winner judged, and with what earlier releases did not write."""
    best = summary["best"]
    result = judged(best["evaluation"], best["validation"], summary["data"]["images"]["val"])
    cautions = [UNCONFIRMED * summary.get("unconfirmed", False), _test_reused(summary)]
    result["warnings"] = list(dict.fromkeys(filter(None, result["warnings"] + cautions)))
    # These were scored on the winner's test images, and at first with its attacks.
    shared = {key: result.get(key) for key in ("method", "constant", "image_shape")}
    others = {key: shared | summary[key] for key in ("ordinary", "comparison") if summary.get(key)}
    return summary | others | {"best": best | {"evaluation": result}}


def beats_constant(result: Result) -> bool:
    return constant_warning(result) is None


def figures(result: Result) -> list[Figure]:
    """The headline figures of a judged result."""

    def figure(title: str, key: str, meaning: str = "") -> Figure:
        low, high = result[f"{key}_interval"]
        detail = f"{meaning}95% interval {low:.1%} to {high:.1%}"
        if (mean := result.get(f"{key}_class_mean")) is not None:
            detail += f"; mean of the classes {mean:.1%}"
        return Figure(title, result[key], detail)

    shown = [figure("Robust accuracy", "robust", f"withstood {attacks_of(result)}; ")]
    if result["autoattack"] is not None:
        shown.append(figure("AutoAttack accuracy", "autoattack", "its four attacks alone; "))
    class_mean = 1 / len(result["by_class"])
    meaning = f"always naming the commonest class; mean of the classes {class_mean:.1%}"
    constant = Figure("Constant answer", result["constant"], meaning)
    return [*shown, figure("Clean accuracy", "clean"), constant]


def against_ordinary(summary: dict[str, Any]) -> dict[str, float]:
    """The winner's accuracies less the ordinary model's, for a judged summary.

    There are none for a winner that does not beat the constant answer, which gains on an ordinary
    model too without learning anything.
    """
    result, ordinary = summary["best"]["evaluation"], summary.get("ordinary")
    if not ordinary or not beats_constant(result):
        return {}
    return {key: result[key] - ordinary[key] for key in ("robust", "clean")}


def ordinary_note(summary: dict[str, Any]) -> str | None:
    if not (ordinary := summary.get("ordinary")):
        return None
    return (
        f"An ordinary model has {ordinary['clean']:.1%} clean and {ordinary['robust']:.1%} robust "
        f"accuracy (under {attacks_of(ordinary)}). It was trained like the winner, with no attack"
        + (", and has collapsed to one answer." if ordinary["collapsed"] else ".")
    )


def differences(summary: dict[str, Any]) -> list[Figure]:
    """`against_ordinary` as figures."""
    shown = []
    for key, difference in against_ordinary(summary).items():
        ours, theirs = summary["best"]["evaluation"], summary["ordinary"]
        lower, higher = sorted((each[key], each[f"{key}_interval"]) for each in (ours, theirs))
        detail = f"{ours[key]:.1%} against {theirs[key]:.1%}"
        detail += ", which is within noise" * (not _is_clearly_above(*higher, *lower))
        shown.append(Figure(f"{key.title()}, winner minus ordinary model", difference, detail))
    return shown


def ordinary_sentences(summary: dict[str, Any]) -> list[str]:
    """What a judged summary says of the ordinary model, in sentences."""
    lines = [
        f"{title}: {points(value)} ({detail})." for title, value, detail in differences(summary)
    ]
    return [note, *lines] if (note := ordinary_note(summary)) else []


def _is_clearly_above(
    share: float, interval: Sequence[float], other: float, of_other: Sequence[float]
) -> bool:
    """By Newcombe's 95% interval for the difference of two shares."""
    return share - other > math.hypot(share - interval[0], of_other[1] - other)


def _test_reused(summary: dict[str, Any]) -> str:
    if not (earlier := summary.get("earlier_winners")):
        return ""
    return (
        f"The test images have been used {len(earlier) + 1} times: they also scored this study's "
        f"earlier winners ({joined(f'trial {number}' for number in earlier)}). Choosing among "
        "winners by their test scores would overstate the result."
    )


def effective_images(result: Result, images: int) -> float:
    """Over `images` in classes as uneven as the result's, a mean of the classes is as noisy as a
    plain share of this many."""
    sizes = [row["images"] for row in result["by_class"].values()]
    return len(sizes) ** 2 / sum(1 / size for size in sizes) * images / result["images"]


def _below_validation(result: Result, validation: dict[str, Any], val_images: int) -> str | None:
    """Both sides are means of the classes. Robust accuracy is compared only for a finalist,
    since the search's quick attack is weaker than the test's."""
    sizes = [row["images"] for row in result["by_class"].values()]
    test_count, val_count = (effective_images(result, n) for n in (result["images"], val_images))
    for name, val in (("clean", validation["val_clean"]), ("robust", validation.get("val_apgd"))):
        test = result[f"{name}_class_mean"]
        if val is None or val - test < FAR_BELOW:
            continue
        of_val = wilson_interval(val * val_count, val_count)
        if _is_clearly_above(val, of_val, test, wilson_interval(test * test_count, test_count)):
            cause = (
                f"The smallest class has only {plural(min(sizes), 'test image')}, too few to "
                "measure it, yet weighs as much as any other."
                if min(sizes) < FEW_IMAGES
                else "The test images may be of another kind, or validation images may be too "
                "like training images."
            )
            return (
                f"Test is far below validation: {test:.1%} against {val:.1%} {name} accuracy, as "
                f"the mean of the classes. {cause}"
            )
    return None
