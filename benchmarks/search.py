"""Searches of five settings over wide ranges, beside random search with no pruning.

They are replayed: the study's own policy decides, one trial at a time, and each point that it
proposes gets the curve of the nearest recorded point. Seeds vary the search, and not the training.
"""

import argparse
import math
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from benchmarks.measure import header, row
from benchmarks.recorded_trials import LONG, SHORT, Record, recorded, unit_cube, wide_space
from study.cluster.failure import Failure
from study.pipeline.final_plan import plan_finals
from study.search.policy import Policy
from study.store.opening import open_study
from study.store.trials import contenders
from study.training.epochs import Epoch
from study.training.inputs import Inputs


def searches(trials: int) -> dict[str, dict[str, Any]]:
    """`trials` is the random search's budget. The others that are named so get a third of it."""
    random = {"search.sampler": "random", "search.prune": False}
    third = trials * LONG // 3

    def with_finals(count: int) -> dict[str, Any]:
        finals = {"search.final_epochs": LONG, "search.finalists": count}
        return finals | {"train.epochs": SHORT, "search.trials": (third - count * LONG) // SHORT}

    return {
        "Random, no pruning": random | {"search.trials": trials},
        "Random, no pruning, a third": random | {"search.trials": third // LONG},
        "TPE with pruning": {"search.trials": trials},
        "Short trials and one final, a third": with_finals(1),
        "Short trials and two finals, a third": with_finals(2),
    }


def replay(
    data: str, inputs: Inputs, records: list[Record], settings: dict[str, Any]
) -> tuple[float, int]:
    """The test score of the winner on validation, and the epochs spent."""
    space, scores = wide_space(data, settings), {}
    places = [unit_cube(space, record["point"]) for record in records]
    with tempfile.TemporaryDirectory() as scratch:
        folder = open_study(Path(scratch), space, inputs)
        plan = partial(plan_finals, folder, inputs, space.base.search.finalists)
        policy, trials = Policy(folder, lambda trial: None, plan), folder.journal.trials
        while spec := policy.next_trial():
            number = int(spec.key)
            distance = partial(math.dist, unit_cube(space, trials[number].point))
            record = records[places.index(min(places, key=distance))]
            if run := record["long" if spec.settings.train.epochs == LONG else "short"]:
                history, scores[number] = [Epoch(**each) for each in run["history"]], run["test"]
                any(policy.record(number, history[:n]) for n in range(1, len(history) + 1))
            policy.end(number, None if run else Failure("diverged", "The recorded trial did."))
    score = next((scores[trial.number] for trial in contenders(trials)), 0.0)
    return 100 * score, sum(len(trial.history) for trial in trials)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="digits", help="or a folder of photographs")
    parser.add_argument("--points", type=int, default=32, help="to record; raise it to add more")
    parser.add_argument("--trials", type=int, default=16, help="of the random search")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--output", type=Path, default=Path("studies/benchmark-search"))
    arguments = parser.parse_args()
    data, output = arguments.data, arguments.output / Path(arguments.data).name
    records = recorded(data, arguments.points, output, arguments.processes)
    inputs = Inputs.gather(wide_space(data))
    header("Search", "Mean epochs", "Winner's robust test accuracy", "Its deviation", "By seed")
    for name, settings in searches(arguments.trials).items():
        runs = [
            replay(data, inputs, records, settings | {"seed": s}) for s in range(arguments.seeds)
        ]
        scores, epochs = zip(*runs, strict=True)
        each = ", ".join(f"{score:.1f}" for score in scores)
        row(name, f"{mean(epochs):.0f}", f"{mean(scores):.1f}", f"{stdev(scores):.1f}", each)
