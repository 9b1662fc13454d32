"""The stored study, with results of the tests' own. Its test set is two images of each digit."""

import json
import shutil

from study.robust.scores import wilson_interval
from tests.helpers import ROOT, read_json


def finished_study(parent):
    return shutil.copytree(ROOT / "tests/stored/format_1/finished", parent / "finished")


def rewrite_summary(folder, change):
    summary = read_json(folder / "summary.json")
    summary["best"]["evaluation"] |= change(summary["best"]["evaluation"])
    (folder / "summary.json").write_text(json.dumps(summary))
    return summary


def scores(clean, robust, sizes):
    """The fields of a result in which every class has these accuracies."""
    fields = {"images": sum(sizes)}
    for key, share in (("clean", clean), ("robust", robust)):
        interval = wilson_interval(share * sum(sizes), sum(sizes))
        fields |= {key: share, f"{key}_class_mean": share, f"{key}_interval": list(interval)}
    rows = ({"images": size, "clean": clean, "robust": robust} for size in sizes)
    return fields | {"by_class": {str(index): row for index, row in enumerate(rows)}}


def with_fast(result):
    """The standard preset, where `fast` broke one more image than AutoAttack."""
    return scores(0.75, 0.45, [2] * 10) | {
        "method": "AutoAttack",
        "after_attack": {"apgd-ce": 0.55, "apgd-t": 0.5, "fab-t": 0.5, "square": 0.5, "fast": 0.45},
        "autoattack": 0.5,
        "autoattack_interval": result["robust_interval"],
        "constant": 0.1,
        "image_shape": [3, 8, 8],
    }


def below_constant(result):
    return scores(0.27, 0.15, [29, 25, 25, 21])
