"""Saved models side by side, as CSV, Markdown, LaTeX and a plot."""

from pathlib import Path
from typing import Any

from study.files import refuse_to_replace, write_bytes
from study.models.outputs import is_signed, signed
from study.results import comparison as arms
from study.results.console import say
from study.results.markup import as_latex, as_markdown
from study.results.report.plots import robustness_curves
from study.results.spreadsheet import write_csv
from study.results.wording import attacks_of, threat_of

Comparison = dict[str, Any]
TABLE, MARKDOWN, LATEX, PLOT = "comparison.csv", "comparison.md", "comparison.tex", "curves.svg"


def check_output(folder: Path) -> None:
    paths = [folder / name for name in (MARKDOWN, LATEX, PLOT)]
    foreign = [path for path in paths if path.exists() and not is_signed(path)]
    if (table := folder / TABLE).exists() and not (
        table.is_file()
        and table.read_bytes().startswith(b"model,clean,clean_low,clean_high,robust,")
    ):
        foreign.insert(0, table)
    refuse_to_replace(foreign)


def flat_rows(comparison: Comparison) -> list[dict[str, Any]]:
    shared = {key: comparison[key] for key in ("images", "constant", "norm", "epsilon")}
    shared["image_shape"] = "x".join(map(str, comparison["image_shape"]))
    shared["method"] = _attacks(comparison)
    return [
        {"model": row["model"]}
        | arms.flat_scores(row, comparison)
        | shared
        | {f"robust_at_{point['epsilon']:.6g}": point["robust"] for point in row["curve"]}
        | {"warnings": " ".join(_warnings(row, comparison))}
        for row in comparison["models"]
    ]


def write_comparison(folder: Path, comparison: Comparison) -> None:
    check_output(folder)
    rows, table, caption = flat_rows(comparison), _cells(comparison), _caption(comparison)
    write_csv(folder / TABLE, list(rows[0]), rows)
    text = as_markdown(table, caption) + "\n"
    write_bytes(folder / MARKDOWN, signed(text.encode(errors="replace")))
    text = as_latex(table, caption)
    write_bytes(folder / LATEX, signed(text.encode(errors="replace"), b"%% %s"))
    curves = {
        row["model"]: comparison | {"clean": row["clean"]["mean"], "curve": row["curve"]}
        for row in comparison["models"]
    }
    write_bytes(folder / PLOT, signed(robustness_curves(curves).content.rstrip() + b"\n"))


def show(comparison: Comparison, folder: Path) -> None:
    table = _cells(comparison)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    say(_caption(comparison))
    say(f"Written to {folder / TABLE}, with {MARKDOWN}, {LATEX} and {PLOT} beside it.")


def _cells(comparison: Comparison) -> list[list[str]]:
    models, constant = comparison["models"], f"{100 * comparison['constant']:.1f}"
    return [
        ["Model", "Clean, %", "Robust, %", f"Against {models[0]['model']}", "Verdict"],
        *([row["model"], *arms.score_cells(row, comparison)] for row in models),
        ["Constant answer", constant, constant, "", ""],
    ]


def _caption(comparison: Comparison) -> str:
    models = comparison["models"]
    sentences = [
        *(f"{row['model']}: {text}" for row in models for text in _warnings(row, comparison)),
        f"On {comparison['images']:,} images that none of the models saw, {threat_of(comparison)}.",
        f"Robust is under {_attacks(comparison)}.",
        "The curves' other radii had the fast attack." * (len(models[0]["curve"]) > 1),
        "The constant answer always names the commonest class.",
        "In brackets are 95% intervals over images, not over training seeds. Differences in robust "
        "accuracy are paired by image, and not adjusted for the number of models.",
    ]
    return " ".join(filter(None, sentences))


def _attacks(comparison: Comparison) -> str:
    return attacks_of(comparison | {"after_attack": comparison["attacks"]})


def _warnings(row: dict[str, Any], comparison: Comparison) -> list[str]:
    return list(filter(None, [arms.no_better(row, comparison), *row["warnings"]]))
