"""ImageNet-sized batches with RandAugment and Mixup, beside decoding alone and timm's loader."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from sklearn.datasets import load_sample_images
from timm.data import FastCollateMixup, ImageDataset, create_transform
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, PILToTensor, Resize

from benchmarks.measure import header, row
from study.data.batches import Batches
from study.data.dataset import Dataset
from study.data.images import LazyImages, usable_cores
from study.data.splits import Split, Splits
from study.models.hardware import keep_freed_memory
from study.settings.sections.data import DataSettings
from study.settings.space import Space

SIDE, BATCH, MAGNITUDE, MIXUP = 224, 128, 9, 0.8


def write_photos(folder: Path, count: int) -> np.ndarray:
    """Parts of scikit-learn's two photographs, at ImageNet's usual size and quality."""
    generator, paths = np.random.default_rng(0), []
    photos = load_sample_images().images
    for number in range(count):
        paths.append(path := folder / str(number % 2) / f"{number}.jpg")
        path.parent.mkdir(exist_ok=True)
        rolled = np.roll(photos[number % 2], generator.integers(1000, size=3), (0, 1, 2))
        Image.fromarray(rolled[:375, :500]).save(path, quality=95)
    return np.array(list(map(str, paths)), object)


def ours(images: LazyImages, augment: str) -> None:
    split = Split(images, np.arange(len(images)) % 2, ())
    train = {"epochs": 1, "batch_size": BATCH, "randaugment": MAGNITUDE, "mixup": MIXUP}
    space = {"name": "loader", "data.source": "digits", "data.augment": augment}
    space |= {"evaluate.epsilon": 0.01, "model.name": "test_vit"}
    space |= {f"train.{key}": value for key, value in train.items()}
    batches = Batches(Splits(["0", "1"], split, split, split), Space.from_flat(space).base)
    for step in range(len(batches)):
        batches.on_device(step, slice(None))


def timms(folder: Path) -> None:
    """Its quickest form, which leaves bytes for the GPU to normalise."""
    transform = create_transform(
        SIDE,
        is_training=True,
        use_prefetcher=True,
        interpolation="bicubic",
        auto_augment=f"rand-m{MAGNITUDE}-n2-mstd0.5-inc1",
    )
    images = ImageDataset(str(folder), transform=transform)
    mixup = FastCollateMixup(mixup_alpha=MIXUP, num_classes=2)
    list(map(len, DataLoader(images, BATCH, True, num_workers=usable_cores(), collate_fn=mixup)))


def unpack_only(paths: np.ndarray) -> None:
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda path: Image.open(path).load() and None, paths))


def decode_only(images: LazyImages) -> None:
    for rows in np.split(np.arange(len(images)), len(images) // BATCH):
        images[rows]


def scan(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        # As with any large folder, the held-out images fit in memory and the others do not.
        mib = len(list(folder.glob("*/*"))) * 3 * SIDE**2 / 2**20 / 4
        Dataset(DataSettings(source=str(folder), memory_mib=mib)).splits(SIDE)


def image_folder(folder: Path) -> None:
    images = ImageFolder(folder, Compose([Resize((SIDE, SIDE)), PILToTensor()]))
    list(map(len, DataLoader(images, BATCH, num_workers=usable_cores())))


def timed(work: Callable[[], None]) -> tuple[float, float]:
    """Seconds by the clock, and of CPU with the child processes'."""
    before, started = sum(psutil.Process().cpu_times()[:4]), time.perf_counter()
    work()
    return time.perf_counter() - started, sum(psutil.Process().cpu_times()[:4]) - before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=8 * usable_cores())
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        folder, count = Path(name), arguments.batches * BATCH
        images = LazyImages(write_photos(folder, count), SIDE, "whole", 8)
        works = {
            "Decoding, with no resizing": lambda: unpack_only(images.originals),
            "Decoding and resizing": lambda: decode_only(images),
            "`resized_crop_flip`, RandAugment, Mixup": lambda: ours(images, "resized_crop_flip"),
            "`crop_flip`, RandAugment, Mixup": lambda: ours(images, "crop_flip"),
            "timm's resized crop, RandAugment, Mixup": lambda: timms(folder),
            "A launch's first scan": lambda: scan(folder),
            "torchvision's `ImageFolder`": lambda: image_folder(folder),
        }
        runs = [list(map(timed, works.values())) for _ in range(arguments.repeats)]
    header(f"{count:,} JPEG files on {usable_cores()} cores", "Images a second", "A CPU second")
    for title, times in zip(works, zip(*runs, strict=True), strict=True):
        row(title, *(f"{count / statistics.median(t):,.0f}" for t in zip(*times, strict=True)))
