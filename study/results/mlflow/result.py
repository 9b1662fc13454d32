"""A judged summary as metrics, tags and descriptions."""

from typing import Any

from study.results.evaluation_files import evaluation_lines
from study.results.judgement import against_ordinary, ordinary_sentences
from study.results.mlflow.archive import ARCHIVE, ARCHIVE_HASH
from study.results.wording import attacks_of


def winner_metrics(summary: dict[str, Any]) -> dict[str, float]:
    result = summary["best"]["evaluation"]
    scores = {f"test_{key}": result[key] for key in ("clean", "robust", "autoattack", "constant")}
    scores["test_robust_low"], scores["test_robust_high"] = result["robust_interval"]
    return {key: value for key, value in scores.items() if value is not None}


def result_metrics(summary: dict[str, Any]) -> dict[str, float]:
    keys = ("clean_given_up", "robust_gained") if against_ordinary(summary) else ()
    return winner_metrics(summary) | {key: summary["ordinary"][key] for key in keys}


def result_tags(summary: dict[str, Any]) -> dict[str, str]:
    best, result = summary["best"], summary["best"]["evaluation"]
    tags = {f"test_{key}": result[key] for key in ("method", "images", "norm", "epsilon")} | {
        "test_attacks": attacks_of(result),
        "test_image_shape": "x".join(map(str, result.get("image_shape") or ())),
        "test_warnings": " ".join(result["warnings"]),
        "test_unconfirmed": str(summary.get("unconfirmed", False)).lower(),
    }
    tags |= {f"best_{key}": v for key, v in ({"trial": best["trial"]} | best["params"]).items()}
    return {key: str(value) for key, value in tags.items()}


def download_link(parent_run: str) -> str:
    return f"[Download {ARCHIVE}](./get-artifact?path={ARCHIVE}&run_uuid={parent_run})"


def result_description(summary: dict[str, Any], winner: str, parent_run: str) -> str:
    """In Markdown. `winner` is a sentence that names it."""
    warnings = len((result := summary["best"]["evaluation"])["warnings"])
    lines = [" ".join(line.split()) for line in evaluation_lines(result)]
    download = (
        f"{download_link(parent_run)}, the model's folder. `sha256sum {ARCHIVE}` should print the "
        f"parent run's tag `{ARCHIVE_HASH}`."
    )
    figures = "\n".join(f"- {line}" for line in lines[warnings + 1 :] + ordinary_sentences(summary))
    # The archive is logged when the study ends.
    opening = winner if summary.get("unconfirmed") else f"{winner} {download}"
    return "\n\n".join([*lines[:warnings], opening, lines[warnings], figures])
