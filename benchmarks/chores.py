"""What a user waits for outside training and AutoAttack."""

import argparse
import copy
import os
import statistics
import tempfile
from pathlib import Path

import matplotlib
from huggingface_hub.constants import HF_HOME

from benchmarks import photos
from benchmarks.measure import header, overrides, own_peak_bytes, python, row, seconds
from study.models import hardware
from study.models.folder import read_card
from study.settings.reader import read_space
from study.store.checkpoints import Checkpoints
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from tests.results.test_report import made_up_study

ONE_STEP_AN_EPOCH = {"data.train_limit": 64, "data.val_limit": 10, "train.passes_per_epoch": 1}
ONE_POINT = {"train": "{epochs: 1, gamma: 0, sigma: 0.01, epsilon: 0.1}"}
ONE_TRIAL = {"train": "{epochs: 3, gamma: 1e-5, sigma: 0.05, epsilon: 0.18}"}
IMAGE_FOLDER = """
import os, sys, torch, torchvision
from torchvision.transforms import Compose, PILToTensor, Resize
transform = Compose([Resize([int(sys.argv[2])] * 2), PILToTensor()])
images = torchvision.datasets.ImageFolder(sys.argv[1], transform)
for batch in torch.utils.data.DataLoader(images, 64, num_workers=len(os.sched_getaffinity(0))):
    pass
"""


def command(title: str, *arguments: object) -> None:
    run = python(*arguments, sample_seconds=2)
    row(title, f"{run.seconds:.1f}", f"{run.peak_mib:,.0f}")


def using(model: Path, other: Path, scratch: Path) -> None:
    fast = ("--preset", "fast", "--output")
    command(
        "`study.evaluate` of it with `fast`", "-m", "study.evaluate", model, *fast, scratch / "e"
    )
    command("`study.compare` of two", "-m", "study.compare", model, other, *fast, scratch / "c")
    command("`study.export`", "-m", "study.export", model)
    for count in (10, 5000):
        files = photos.write_splits(scratch / f"new-{count}", count, (500, 375)) / "train"
        command(
            f"`study.predict` on {count:,} files of 500×375", "-m", "study.predict", model, files
        )
    command("`study.check`", "-m", "study.check", "--output", scratch / "check.json")


def starting(scratch: Path) -> None:
    space = ("--space", "trh_gamma", *overrides(ONE_STEP_AN_EPOCH))
    train = ("study.train", *space, *overrides(ONE_POINT), "--output", scratch / "model")
    command("`study.train` of one step, start to end", "-m", *train)
    run = python(
        "-m", *train[:3], *overrides(ONE_TRIAL), "--output", scratch / "long", sample_seconds=2
    )
    epoch = read_card(scratch / "long")["history"][-2]  # The last attacks training images too.
    validation = epoch["seconds"] - epoch["training_seconds"]
    row("Validating a trained ViT on 270 digits", f"{validation:.1f}", f"{run.peak_mib:,.0f}")
    using(scratch / "long", scratch / "model", scratch)
    made_up_study(scratch / "many", 1000)
    command("`study.report` at 1,000 trials", "-m", "study.report", scratch / "many")


def scanning(folder: Path, count: int, shape: tuple[int, int], size: int) -> None:
    photos.write_splits(folder, count, shape)
    sizes = overrides({"model.image_size": size, "model.patch_size": size // 8})
    gather = ("-m", "study.run", "--space", "cifar10_cpu", "--data", folder, *sizes, "--gather")
    command(f"`--gather` on {count:,} files of {shape[0]}×{shape[1]}", *gather)
    command("The same again", *gather)
    command("torchvision's `ImageFolder` on them", "-c", IMAGE_FOLDER, folder / "train", size)


def inside_training(title: str, name: str, changes: dict[str, object], scratch: Path) -> None:
    space, group = read_space(name, overrides(changes)[1::2]), WorkerGroup(hardware.best_device())
    trainer = Inputs.gather(space).new_trainer(space.base, group)
    load, waits = trainer.batches.on_device, []

    def timed_load(*arguments: object) -> object:
        batch = []
        waits.append(seconds(lambda: batch.append(load(*arguments))))
        return batch[0]

    trainer.model.train()
    trainer.batches.on_device = timed_load
    step = statistics.mean([seconds(trainer.take_step) for _ in range(7)][1:])
    trainer.batches.on_device = load
    # Threads make batches ahead, so the wait would hide their cost. None is made past the end.
    making = statistics.median(seconds(lambda: load(trainer.steps, slice(None))) for _ in "abc")

    trainer.best_weights = copy.deepcopy(trainer.model.state_dict())  # As after any epoch.
    store = Checkpoints(str(scratch))
    saving = statistics.median(
        seconds(lambda: store.save(0, trainer.state_dict(), space.base)) for _ in "abc"
    )
    loading = seconds(lambda: trainer.load_state_dict(store.load(0, space.base)))
    row(
        *(title, f"{step:.3f}", f"{making / step:.1%}", f"{statistics.mean(waits[1:]) / step:.1%}"),
        *(f"{(scratch / 'trial-0.pt').stat().st_size / 2**20:.0f}", f"{saving:.2f}"),
        *(f"{loading:.2f}", f"{own_peak_bytes() / 2**20:,.0f}"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[50_000])
    counts = parser.parse_args().files
    hardware.keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        # The digests go to the scratch folder, and the other caches stay where they are.
        os.environ |= {"HF_HOME": HF_HOME, "MPLCONFIGDIR": matplotlib.get_cachedir()}
        os.environ["XDG_CACHE_HOME"] = name
        header("Command", "Seconds", "Peak MiB")
        starting(scratch)
        for count in counts:
            scanning(scratch / str(count), count, (32, 32), 32)
        scanning(large := scratch / "large", 10_000, (500, 375), 224)

        header(
            "Training",
            "Step, s",
            "Making a batch",
            "Waiting for it",
            "Checkpoint MiB",
            "Save, s",
            "Load, s",
            "Peak MiB so far",
        )
        small = {"data.source": photos.write_splits(scratch / "small", 2000, (32, 32))}
        inside_training("`cifar10_cpu`", "cifar10_cpu", small, scratch)
        mixed = small | {"train": "{mixup: 0.3, cutmix: 1, randaugment: 9}"}
        inside_training("The same, with every augmentation", "cifar10_cpu", mixed, scratch)
        streamed = {"data.source": large, "data.val_limit": 20, "train.batch_size": 8}
        inside_training("`own_images`, streamed", "own_images", streamed, scratch)
