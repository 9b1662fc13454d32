"""Peak memory of `study.train` on a streamed folder, and on one ten times as large."""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import header, overrides, python, row

# The smallest model, which hides the least of what the data takes.
SETTINGS = {
    "model": "{name: test_vit, pretrained: false, depth: 1, patch_size: 32}",
    "train": "{epochs: 1, batch_size: 64, micro_batch: null, attack_steps: 1, randaugment: 0}",
    "train.gamma": 0,
    "train.sigma": 0,
    "search.workers_per_trial": 1,
}


def write_photos(folder: Path, count: int, seed: int) -> None:
    """JPEG files of ImageNet's usual size. They repeat, which training does not mind."""
    generator, contents = np.random.default_rng(seed), []
    for _ in range(min(count, 100)):
        image = Image.fromarray(generator.integers(0, 256, (30, 40, 3), np.uint8))
        image.resize((500, 375)).save(content := io.BytesIO(), "JPEG")
        contents.append(content.getvalue())
    for number in range(count):
        (parent := folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
        (parent / f"{number}.jpg").write_bytes(contents[number % len(contents)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="in the smaller folder")
    smaller = parser.parse_args().images
    header("Training images", "Decoded, MiB", "Peak MiB", "Seconds")
    for count in (smaller, 10 * smaller):
        with tempfile.TemporaryDirectory() as scratch:
            for seed, (split, size) in enumerate({"train": count, "val": 50, "test": 50}.items()):
                write_photos(Path(scratch, "photos", split), size, seed)
            paths = ("--data", f"{scratch}/photos", "--output", f"{scratch}/model")
            options = ("--space", "imagenet", *paths, *overrides(SETTINGS))
            run = python("-m", "study.train", *options, sample_seconds=0.2)
        decoded = count * 3 * 224**2 / 2**20
        row(f"{count:,}", f"{decoded:,.0f}", f"{run.peak_mib:,.0f}", f"{run.seconds:.0f}")
