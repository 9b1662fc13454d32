"""The arms side by side, as CSV, Markdown and LaTeX."""

from pathlib import Path
from typing import Any

from study.files import write_bytes
from study.results.markup import as_latex, as_markdown
from study.results.spreadsheet import write_csv
from study.results.wording import attacks_of, extra_data_note, threat_of
from study.robust.scores import NO_BETTER, constant_warning

Comparison = dict[str, Any]
"""As in summary.json."""

_INTERVALS = ("clean", "robust", "clean_difference", "robust_difference")


def verdict(difference: dict[str, float] | None) -> str:
    if not difference:
        return ""
    if difference["low"] <= 0 <= difference["high"]:
        return "within noise"
    return "better" if difference["mean"] > 0 else "worse"


def _verdict(row: dict[str, Any], comparison: Comparison) -> str:
    """An arm that does not beat the constant answer is never called better."""
    if no_better(row, comparison):
        return "no better than constant"
    return verdict(row.get("robust_difference"))


def no_better(row: dict[str, Any], comparison: Comparison) -> str | None:
    """A sentence, if the row does not beat the constant answer."""
    if "robust" not in row or comparison.get("constant") is None:
        return None
    means = {key: row[key]["mean"] for key in ("clean", "robust")}
    interval = row["robust"]["low"], row["robust"]["high"]
    return constant_warning(
        means | {"constant": comparison["constant"], "robust_interval": interval}
    )


def score_cells(row: dict[str, Any], comparison: Comparison) -> list[str]:
    """Clean and robust accuracy, the difference from the base, and the verdict."""
    difference = row.get("robust_difference")
    against = _percent(difference, "+") if difference else ""
    return [_percent(row["clean"]), _percent(row["robust"]), against, _verdict(row, comparison)]


def flat_scores(row: dict[str, Any], comparison: Comparison) -> dict[str, Any]:
    """The same as columns of a CSV file."""
    flat = {}
    for name in _INTERVALS:
        interval = row.get(name, {})
        flat[name] = interval.get("mean")
        flat |= {f"{name}_{end}": interval.get(end) for end in ("low", "high")}
    return flat | {"verdict": _verdict(row, comparison)}


def cells(comparison: Comparison) -> list[list[str]]:
    """The table as people read it, with its header first."""
    base = comparison["arms"][0]["arm"]
    header = ["Arm", "Clean, %", "Robust, %", f"Against {base}", "Verdict"]
    table = [[*header, "Gap", "Seconds", "Peak MiB"]]
    for row in comparison["arms"]:
        if "robust" not in row:
            table.append([row["arm"], "no result", *[""] * 6])
            continue
        table.append(
            [
                row["arm"],
                *score_cells(row, comparison),
                f"{100 * row['generalisation_gap']:.1f}".replace("-", "−"),
                f"{row['seconds']:,.1f}",
                f"{row['peak_mib']:,.0f}" if row["peak_mib"] else "",
            ]
        )
    if (constant := comparison.get("constant")) is not None:
        table.append(["Constant answer", *[f"{100 * constant:.1f}"] * 2, *[""] * 5])
    return table


def caption(comparison: Comparison) -> str:
    sentences = [
        *(
            f"{row['arm']}: {text}"
            for row in comparison["arms"]
            for text in _warnings(row, comparison)
        ),
        f"Means of {len(comparison['seeds'])} fresh seeds on {comparison['images']:,} test images, "
        f"{threat_of(comparison)}.",
        f"Robust is under {attacks_of(comparison)}.",
        "The constant answer always names the commonest class." * ("constant" in comparison),
        "In brackets are 95% intervals over seeds and images. Differences are paired by both, "
        "and not adjusted for the number of arms.",
        "Gap is the last epoch's robust accuracy on training images minus that on validation.",
        "Seconds and tensor memory are for one worker's training.",
        extra_data_note(comparison["extra_training_images"]),
    ]
    return " ".join(filter(None, sentences))


def _warnings(row: dict[str, Any], comparison: Comparison) -> list[str]:
    if "trial" not in row:
        return ["none of its trials could win."]
    lost = len(comparison["seeds"]) - len(row["seeds"])
    gap = f"{lost} of its seeds failed or collapsed and are left out, so it is not compared."
    # The arm's mean is set beside the constant answer, in the place of each seed.
    of_seeds = [text for text in row.get("warnings", []) if not text.startswith(NO_BETTER)]
    return list(filter(None, [no_better(row, comparison), gap * bool(lost), *of_seeds]))


def markdown(comparison: Comparison) -> str:
    return as_markdown(cells(comparison), caption(comparison))


def latex(comparison: Comparison) -> str:
    return as_latex(cells(comparison), caption(comparison))


def write_comparison(folder: Path, comparison: Comparison) -> None:
    rows = [_flat(row, comparison) for row in comparison["arms"]]
    write_csv(folder / "comparison.csv", list(dict.fromkeys(k for row in rows for k in row)), rows)
    write_bytes(folder / "comparison.md", markdown(comparison).encode())
    write_bytes(folder / "comparison.tex", latex(comparison).encode())


def _flat(row: dict[str, Any], comparison: Comparison) -> dict[str, Any]:
    flat = {"arm": row["arm"], "trial": row.get("trial"), **row.get("params", {})}
    flat["seeds"] = len(row["seeds"])
    flat |= flat_scores(row, comparison)
    flat |= {key: row.get(key) for key in ("generalisation_gap", "seconds", "peak_mib")}
    flat |= {key: comparison[key] for key in ("method", "extra_training_images")}
    flat["warnings"] = " ".join(_warnings(row, comparison))
    flat |= {key: comparison.get(key) for key in ("constant", "norm", "epsilon")}
    return flat | {"image_shape": "x".join(map(str, comparison.get("image_shape") or ()))}


def _percent(interval: dict[str, float], sign: str = "") -> str:
    mean, low, high = (f"{100 * interval[key]:{sign}.1f}" for key in ("mean", "low", "high"))
    return f"{mean} ({low} to {high})".replace("-", "−")
