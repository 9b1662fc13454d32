"""The stored study, with results of the tests' own. Its test set is two images of each digit."""

import json
import math
import random
import shutil

from study.robust.scores import wilson_interval
from study.store.folder import read_study
from study.store.journal import Journal
from tests.helpers import ROOT, curve, read_json


def finished_study(parent):
    return shutil.copytree(ROOT / "tests/stored/format_1/finished", parent / "finished")


def longer_study(parent, trials=12):
    """Trial 0 still wins, though trial 2 leads under the quick attack. Trial 3 was pruned, and
    trial 4 failed."""
    folder, chance = finished_study(parent), random.Random(0)
    journal, ranges = Journal(folder / "trials.journal"), read_study(folder).space.ranges
    for number in range(2, trials):
        gamma = 10 ** chance.uniform(-6, -3)
        journal.begin({"train.gamma": gamma}, ranges, 0)
        score = 0.6 if number == 2 else 0.7 + math.log10(gamma) / 12
        history = curve([score - 0.15, score - 0.1, score - 0.05, score], chance.uniform(0.6, 0.8))
        journal.add_epochs(number, history[: 2 if number == 3 else 4])
        if number == 3:
            why = {"epoch": 2, "score": 0.205, "bar": 0.44, "bar_is": "the median of 3 trials"}
            journal.note_pruning(number, why)
            journal.end(number, "pruned")
        elif number == 4:
            journal.end(number, "failed", "[a](b) <b>NaN</b>")
        else:
            journal.end(number, "complete")
    amend_summary(folder, trials={"complete": trials - 2, "pruned": 1, "failed": 1})
    return folder


def amend_summary(folder, **fields):
    summary = read_json(folder / "summary.json") | fields
    (folder / "summary.json").write_text(json.dumps(summary))
    return summary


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
