"""How long saving a ViT-B checkpoint with SWA holds training up, and what loading one takes."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch

from study.settings.validation import validate
from study.store.checkpoints import Checkpoints
from study.training.snapshot import Snapshots

NAME = "vit_base_patch16_224"
SETTINGS = validate({"data.source": "digits", "model.name": NAME, "evaluate.epsilon": 0.03})


def save(checkpoints: Checkpoints, rounds: int) -> None:
    with torch.device("meta"):
        shapes = {key: each.shape for key, each in timm.create_model(NAME).state_dict().items()}
    parts = ("weights", "best_weights", "average", "first moments", "second moments")
    state = {part: {key: torch.ones(shape) for key, shape in shapes.items()} for part in parts}
    snapshots = Snapshots()
    for number in range(1, rounds + 1):
        started, cpu = time.perf_counter(), time.process_time()
        copy = snapshots.take(state)
        held, cpu = time.perf_counter() - started, time.process_time() - cpu
        checkpoints.save(0, copy, SETTINGS)
        print(
            f"Save {number}: training waits {held:.2f} s ({cpu:.2f} s of CPU), "
            f"and the file is durable after {time.perf_counter() - started:.2f} s"
        )


def load(checkpoints: Checkpoints) -> None:
    def resident(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    before, size = resident("VmRSS:"), Path(checkpoints.location, "trial-0.pt").stat().st_size
    checkpoints.load(0, SETTINGS)
    peak = resident("VmHWM:") - before
    print(f"Loading {size / 2**30:.2f} GiB peaks at {peak / size:.2f} times that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--load", metavar="FOLDER", help="only load, from this folder")
    arguments = parser.parse_args()
    if arguments.load:
        load(Checkpoints(arguments.load))
    else:
        with tempfile.TemporaryDirectory() as folder:
            save(Checkpoints(folder), arguments.rounds)
            subprocess.run(
                [sys.executable, "-m", "benchmarks.checkpoints", "--load", folder], check=True
            )
