"""The arms side by side, as CSV, Markdown and LaTeX, and the winner beside the ordinary model."""

import re
from pathlib import Path
from typing import Any

from study.files import write_bytes
from study.results.spreadsheet import write_csv
from study.results.wording import extra_data_note, threat

Comparison = dict[str, Any]
"""As in summary.json."""

_INTERVALS = ("clean", "robust", "clean_difference", "robust_difference")
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's \\, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "ε": r"$\varepsilon$",
    "∞": r"$_\infty$",
}


def cost_of_robustness(summary: dict[str, Any]) -> str | None:
    if not (ordinary := summary.get("ordinary")):
        return None
    clean, robust = 100 * ordinary["clean_given_up"], 100 * ordinary["robust_gained"]
    return (
        f"An ordinary model has {ordinary['clean']:.1%} clean and {ordinary['robust']:.1%} robust "
        f"accuracy. The winner {'gave up' if clean >= 0 else 'gained'} {abs(clean):.1f} points of "
        f"clean accuracy, and {'gained' if robust >= 0 else 'lost'} {abs(robust):.1f} points of "
        "robust accuracy." + " The ordinary model has collapsed." * ordinary["collapsed"]
    )


def verdict(difference: dict[str, float] | None) -> str:
    if not difference:
        return ""
    if difference["low"] <= 0 <= difference["high"]:
        return "within noise"
    return "better" if difference["mean"] > 0 else "worse"


def cells(comparison: Comparison) -> list[list[str]]:
    """The table as people read it, with its header first."""
    base = comparison["arms"][0]["arm"]
    header = ["Arm", "Clean, %", f"{comparison['method']}, %", f"Against {base}", "Verdict"]
    table = [[*header, "Gap", "Seconds", "Peak MiB"]]
    for row in comparison["arms"]:
        if "robust" not in row:
            table.append([row["arm"], "no result", *[""] * 6])
            continue
        difference = row.get("robust_difference")
        table.append(
            [
                row["arm"],
                _percent(row["clean"]),
                _percent(row["robust"]),
                _percent(difference, "+") if difference else "",
                verdict(difference),
                f"{100 * row['generalisation_gap']:.1f}".replace("-", "−"),
                f"{row['seconds']:,.1f}",
                f"{row['peak_mib']:,.0f}" if row["peak_mib"] else "",
            ]
        )
    return table


def caption(comparison: Comparison) -> str:
    seeds = len(comparison["seeds"])
    sentences: list[str | None] = [
        f"Means of {seeds} fresh seeds on {comparison['images']:,} test images, "
        f"{threat(comparison['norm'], comparison['epsilon'])}.",
        "In brackets are 95% intervals over seeds and images. Differences are paired by both, "
        "and not adjusted for the number of arms.",
        "Gap is the last epoch's robust accuracy on training images less that on validation.",
        "Seconds and tensor memory are for one worker's training.",
        extra_data_note(comparison["extra_training_images"]),
    ]
    for row in comparison["arms"]:
        sentences += [f"{row['arm']}: {warning}" for warning in _warnings(row, seeds)]
    return " ".join(filter(None, sentences))


def _warnings(row: dict[str, Any], seeds: int) -> list[str]:
    if "trial" not in row:
        return ["none of its trials could win."]
    lost = seeds - len(row["seeds"])
    gap = f"{lost} of its seeds failed or collapsed and are left out, so it is not compared."
    return [gap] * bool(lost) + row.get("warnings", [])


def markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

    table = [[escape(cell) for cell in row] for row in cells(comparison)]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table]
    return "\n".join([*lines, "", escape(caption(comparison)), ""])


def latex(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in cells(comparison))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{escape(caption(comparison))}}}",
            r"\begin{tabular}{lrrrlrrr}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table*}",
            "",
        ]
    )


def write_comparison(folder: Path, comparison: Comparison) -> None:
    rows = [_flat(row, comparison) for row in comparison["arms"]]
    write_csv(folder / "comparison.csv", list(dict.fromkeys(k for row in rows for k in row)), rows)
    write_bytes(folder / "comparison.md", markdown(comparison).encode())
    write_bytes(folder / "comparison.tex", latex(comparison).encode())


def _flat(row: dict[str, Any], comparison: Comparison) -> dict[str, Any]:
    flat = {"arm": row["arm"], "trial": row.get("trial"), **row.get("params", {})}
    flat["seeds"] = len(row["seeds"])
    for name in _INTERVALS:
        interval = row.get(name, {})
        flat[name] = interval.get("mean")
        flat |= {f"{name}_{end}": interval.get(end) for end in ("low", "high")}
    flat["verdict"] = verdict(row.get("robust_difference"))
    flat |= {key: row.get(key) for key in ("generalisation_gap", "seconds", "peak_mib")}
    flat |= {key: comparison[key] for key in ("method", "extra_training_images")}
    return flat | {"warnings": " ".join(_warnings(row, len(comparison["seeds"])))}


def _percent(interval: dict[str, float], sign: str = "") -> str:
    mean, low, high = (f"{100 * interval[key]:{sign}.1f}" for key in ("mean", "low", "high"))
    return f"{mean} ({low} to {high})".replace("-", "−")
