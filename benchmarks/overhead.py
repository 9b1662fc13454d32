"""What a trial costs beyond its training and validation, and whether that grows in a long study."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.measure import header, overrides, row
from study.store.journal import Journal
from tests.processes import train_workers

SMALL_TRIALS = {
    "train.epochs": 2,
    "model.depth": 4,
    "train.passes_per_epoch": 1,
    "train.batch_size": 32,
    "train.epsilon": "{low: 0.01, high: 0.03}",
    "evaluate.epsilon": 0.02,
    "data.train_limit": 160,
    "data.val_limit": 30,
    "search.prune": False,
    "search.finalists": 1,
    "evaluate.preset": "apgd",
    "evaluate.limit": 10,
    "evaluate.ordinary": False,
}


def watch(folder: Path, trials: int) -> list[tuple[float, list[int], int]]:
    """Run the study, and sample the time, each worker's memory and the checkpoints' size."""
    options = overrides(SMALL_TRIALS | {"search.trials": trials})
    driver = psutil.Popen(
        [sys.executable, "-m", "study.run", "--space", "trh_gamma", *options, "--output", folder],
        env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"},
        stdout=subprocess.DEVNULL,
        cwd=folder,
    )
    samples = []
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            workers = train_workers(driver)
            disk = sum(path.stat().st_size for path in folder.glob("checkpoints/*/*.pt"))
            samples.append((time.time(), [worker.memory_info().rss for worker in workers], disk))
        time.sleep(1)
    return samples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    count = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as scratch:
        samples = watch(Path(scratch), count)
        ended = sorted(Journal(Path(scratch, "trials.journal")).trials, key=lambda t: t.ended)
    if sum(trial.state == "complete" for trial in ended) < count:
        raise SystemExit("Not every trial completed.")
    header("Trials", "Worker time a trial, s", "Of which overhead", "Worker MiB", "Checkpoints MiB")
    # From the end of the first few, which wait for Ray to start.
    for first in range(0, count, count // 4):
        before, *trials = ended[max(3, first - 1) : first + count // 4]
        seen = [sample for sample in samples if before.ended <= sample[0] <= trials[-1].ended]
        workers = max(len(memory) for _, memory, _ in seen)
        each = (trials[-1].ended - before.ended) * workers / len(trials)
        row(
            f"{first + 1} to {first + count // 4}",
            f"{each:.2f}",
            f"{each - sum(trial.seconds for trial in trials) / len(trials):.2f}",
            f"{max(max(memory) for _, memory, _ in seen) / 2**20:.0f}",
            f"{max(disk for _, _, disk in seen) / 2**20:.0f}",
        )
