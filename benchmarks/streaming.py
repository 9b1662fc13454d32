"""Peak memory of `study.train` on a streamed folder, and on one ten times as large."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import photos
from benchmarks.measure import header, overrides, python, row

# The smallest model, which hides the least of what the data takes.
SETTINGS = {
    "model": "{name: test_vit, pretrained: false, depth: 1, patch_size: 32}",
    "train": "{epochs: 1, batch_size: 64, micro_batch: null, attack_steps: 1, randaugment: 0}",
    "train.gamma": 0,
    "train.sigma": 0,
    "search.workers_per_trial": 1,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="in the smaller folder")
    smaller = parser.parse_args().images
    header("Training images", "Decoded, MiB", "Peak MiB", "Seconds")
    for count in (smaller, 10 * smaller):
        with tempfile.TemporaryDirectory() as scratch:
            photos.write_splits(Path(scratch, "photos"), count, (500, 375))
            paths = ("--data", f"{scratch}/photos", "--output", f"{scratch}/model")
            options = ("--space", "imagenet", *paths, *overrides(SETTINGS))
            run = python("-m", "study.train", *options, sample_seconds=0.2)
        decoded = count * 3 * 224**2 / 2**20
        row(f"{count:,}", f"{decoded:,.0f}", f"{run.peak_mib:,.0f}", f"{run.seconds:.0f}")
