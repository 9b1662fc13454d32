"""A judged summary as the parent run's metrics and tags."""

from typing import Any

from study.results.evaluation_files import evaluation_lines
from study.results.judgement import against_ordinary, ordinary_sentences
from study.results.wording import attacks_of


def result_metrics(summary: dict[str, Any]) -> dict[str, float]:
    result = summary["best"]["evaluation"]
    scores = {f"test_{key}": result[key] for key in ("clean", "robust", "autoattack", "constant")}
    if against_ordinary(summary):
        scores |= {key: summary["ordinary"][key] for key in ("clean_given_up", "robust_gained")}
    return {key: value for key, value in scores.items() if value is not None}


def result_tags(summary: dict[str, Any]) -> dict[str, str]:
    best, result = summary["best"], summary["best"]["evaluation"]
    facts = ("method", "images", "norm", "epsilon", "weights_sha256")
    tags = {f"test_{key}": result[key] for key in facts} | {
        "test_attacks": attacks_of(result),
        "test_image_shape": "x".join(map(str, result.get("image_shape") or ())),
        "test_warnings": " ".join(result["warnings"]),
    }
    tags |= {f"best_{key}": v for key, v in ({"trial": best["trial"]} | best["params"]).items()}
    lines = [*evaluation_lines(result), *ordinary_sentences(summary)]
    # The run's description, in Markdown.
    tags["mlflow.note.content"] = "\n\n".join(" ".join(line.split()) for line in lines)
    return {key: str(value) for key, value in tags.items()}
