"""What a user waits for outside training and AutoAttack."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import header, overrides, python, row, seconds
from benchmarks.streaming import write_photos
from study.robust import hardware
from study.robust.materials import Materials
from study.robust.team import Team
from study.settings.reader import read_space
from study.store.checkpoints import Checkpoints
from tests.results.test_report import made_up_study

ONE_STEP = {"train.epochs": 1, "data.train_limit": 32, "data.val_limit": 10} | {
    f"train.{name}": 0.01 for name in ("gamma", "sigma", "epsilon")
}


def command(title: str, *arguments: object) -> None:
    run = python("-m", *arguments, sample_seconds=0.5)
    row(title, f"{run.seconds:.1f}", f"{run.peak_mib:,.0f}")


def write_small_photos(folder: Path, count: int) -> Path:
    """Links to a few 32×32 JPEG files for each split, which are quick to make."""
    generator = np.random.default_rng(0)
    for split, size in {"train": count, "val": 100, "test": 100}.items():
        for label in range(10):
            (parent := folder / split / str(label)).mkdir(parents=True)
            first = parent / "0.jpg"
            Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8)).resize((32, 32)).save(
                first
            )
            for number in range(1, size // 10):
                os.link(first, f"{parent}/{number}.jpg")
    return folder


def inside_training(title: str, space_name: str, changes: dict[str, object], scratch: Path) -> None:
    space = read_space(space_name, [f"{key}={value}" for key, value in changes.items()])
    trainer = Materials.gather(space).new_trainer(space.base, Team(hardware.best_device()))
    trainer.model.train()
    load, waits = trainer.batches.load, []

    def timed_load(*arguments: object) -> object:
        batch = []
        waits.append(seconds(lambda: batch.append(load(*arguments))))
        return batch[0]

    trainer.batches.load = timed_load
    steps = [seconds(trainer.take_step) for _ in range(9)]
    store = Checkpoints(str(scratch))
    saving = statistics.median(seconds(lambda: store.save(0, trainer.state_dict())) for _ in "abc")
    loading = seconds(lambda: trainer.load_state_dict(store.load(0)))
    size = (scratch / "trial-0.pt").stat().st_size / 2**20
    share = f"{sum(waits[1:]) / sum(steps[1:]):.1%}"
    row(title, f"{np.mean(steps[1:]):.3f}", share, f"{size:.0f}", f"{saving:.2f}", f"{loading:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[50_000, 500_000])
    counts = parser.parse_args().files
    hardware.keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        header("Command", "Seconds", "Peak MiB")
        train = ("--space", "trh_gamma", *overrides(ONE_STEP), "--output", scratch / "model")
        command("`study.train` of one step, start to end", "study.train", *train)
        for count in counts:
            data = ("--data", write_small_photos(scratch / str(count), count))
            title = f"`--gather` on {count:,} files of 32×32"
            command(title, "study.run", "--space", "cifar10_cpu", *data, "--gather")
        made_up_study(scratch / "study", 1000)
        command("`study.report` at 1,000 trials", "study.report", scratch / "study")

        header("Training", "Step, s", "Of it loading", "Checkpoint MiB", "Save, s", "Load, s")
        small = {"data.source": write_small_photos(scratch / "small", 2000)}
        inside_training("`cifar10_cpu`", "cifar10_cpu", small, scratch)
        mixed = small | {"train": "{mixup: 0.3, cutmix: 1, randaugment: 9}"}
        inside_training("The same, with every augmentation", "cifar10_cpu", mixed, scratch)
        for seed, split in enumerate(("train", "val", "test")):
            write_photos(scratch / "large" / split, 100, seed)
        large = {"data.source": scratch / "large", "data.memory_mib": 0, "train.batch_size": 8}
        inside_training("`own_images`: ViT-S at 224, streamed", "own_images", large, scratch)
