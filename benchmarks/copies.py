"""Near-copy detection: what it finds, what it merges wrongly, and what it adds to a scan."""

import argparse
import io
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.measure import header, own_peak_bytes, row
from study.data.copies import classmates_of, copy_groups
from study.data.dataset import Dataset
from study.data.images import LazyImages
from study.data.scan import digests_of, scan
from study.data.sketches import sketches_of, thumbnail, thumbnails_of
from study.settings.sections.data import DataSettings

COPIES = 500


def saved(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def resized(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)))


def brighter(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor)


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 70": partial(saved, quality=70),
    "Half size": partial(resized, factor=0.5),
    "1.5× size": partial(resized, factor=1.5),
    "Mirrored": ImageOps.mirror,
    "10% brighter": partial(brighter, factor=1.1),
    "20% brighter": partial(brighter, factor=1.2),
    "All four": lambda image: saved(brighter(resized(ImageOps.mirror(image), 1.25), 1.1), 85),
}


def load(source: str, root: str | None, part: str) -> tuple[list[Image.Image], np.ndarray]:
    """The thresholds were chosen on the `tuning` part: the first quarter of each class."""
    found = Dataset(DataSettings(source=source, root=root)).source
    originals = np.concatenate([found.originals(listing) for listing in found.splits.values()])
    classes = [name for listing in found.splits.values() for name in listing.classes]
    labels = np.unique(classes, return_inverse=True)[1]
    is_tuning = np.zeros(len(labels), bool)
    for label in range(labels.max() + 1):
        is_tuning[(rows := np.flatnonzero(labels == label))[: len(rows) // 4]] = True
    chosen = is_tuning == (part == "tuning")
    read = Image.open if found.folder else Image.fromarray
    return [read(original).convert("RGB") for original in originals[chosen]], labels[chosen]


def describe(images: list[Image.Image]) -> tuple[np.ndarray, np.ndarray]:
    digests = digests_of([np.asarray(image) for image in images])
    return digests, sketches_of(np.stack([thumbnail(image) for image in images]))


def grouped(digests: np.ndarray, sketches: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return copy_groups(digests, sketches, classmates_of(labels, digests))


def accuracy(source: str, root: str | None, part: str, sheets: Path | None) -> None:
    images, labels = load(source, root, part)
    digests, sketches = describe(images)
    chosen, recalls = np.random.default_rng(0).permutation(len(images))[:COPIES], []
    for edit in EDITS.values():
        copies = (*describe([edit(images[index]) for index in chosen]), labels[chosen])
        groups = grouped(
            *map(np.concatenate, zip((digests, sketches, labels), copies, strict=True))
        )
        recalls.append(f"{np.mean(groups[len(images) :] == groups[chosen]):.1%}")
    groups = grouped(digests, sketches, labels)
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    merged = np.setdiff1d(np.unique(digests, return_index=True)[1], first)
    share = f"{len(merged):,} ({len(merged) / len(images):.2%})"
    row(Path(source).name, f"{len(images):,}", *recalls, share)
    if sheets:
        sheet = Image.new("RGB", (8 * 140, 6 * 70), "red")
        for place, index in enumerate(np.random.default_rng(0).permutation(merged)[:48]):
            for side, image in enumerate((images[first[group[index]]], images[index])):
                sheet.paste(image.resize((64, 64)), (place % 8 * 140 + 65 * side, place // 8 * 70))
        sheet.save(sheets / f"{Path(source).name}.png")


def write_images(folder: Path, count: int, side: int) -> np.ndarray:
    """Made-up JPEG files. Every fiftieth is an edited copy of the one before."""
    random, paths = np.random.default_rng(0), []
    for number in range(count):
        if number % 50 != 1:
            coarse = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
            image = coarse.resize((side, side))
        else:
            image = EDITS["All four"](image)
        paths.append(str(folder / f"{number}.jpg"))
        image.save(paths[-1])
    return np.array(paths, object)


def timed(work: Callable[[], object]) -> tuple[float, object]:
    started, result = time.process_time(), work()
    return time.process_time() - started, result


def cost(count: int, side: int) -> None:
    """In CPU seconds. The two scans take turns on parts too small for other processes."""
    plain, sketching, scans = 0.0, 0.0, []
    with tempfile.TemporaryDirectory() as scratch:
        for paths in np.array_split(write_images(Path(scratch), count, side), count // 500):
            for path in paths:  # Or else the first scan alone would pay for reading the disk.
                Path(path).read_bytes()
            images = LazyImages(paths, side, "whole", bit_depth=8)
            plain += timed(lambda: digests_of(images[np.arange(len(images))]))[0]  # noqa: B023
            seconds, (_, found) = timed(partial(scan, images, keep=False))
            sketching += seconds
            scans.append(found)
    digests, sketches = map(np.concatenate, zip(*scans, strict=True))
    labels = np.arange(count) // 2 % 10
    matching, groups = timed(partial(grouped, digests, sketches, labels))
    before = own_peak_bytes()
    tracemalloc.start()
    grouped(digests, sketches, labels)
    memory = tracemalloc.get_traced_memory()[1] + sketches.nbytes
    tracemalloc.stop()
    alike = timed(partial(grouped, digests, look_alikes(count), labels))[0]
    row(
        f"{count:,} at {side}×{side}",
        *(f"{seconds:.1f}" for seconds in (plain, sketching - plain, matching)),
        f"{(sketching + matching) / plain - 1:.0%}",
        f"{alike:.1f}",
        f"{memory / 2**20:.0f} of {before / 2**20:.0f}",
        f"{np.mean(groups[0::50] == groups[1::50]):.1%}",
    )


def look_alikes(count: int) -> np.ndarray:
    """The sketches of one picture under faint noise, with every tenth image blank."""
    random = np.random.default_rng(0)
    picture, parts = random.integers(0, 250, (8, 8, 3), np.uint8), []
    for _ in range(count // 500):
        images = picture + random.integers(0, 5, (500, 8, 8, 3), np.uint8)
        images[::10] = 0
        parts.append(sketches_of(thumbnails_of(images)))
    return np.concatenate(parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sources", nargs="*", help="names or folders, to measure recall and merged images on")
    add("--root", help="a folder that has the named data set's files")
    add("--part", choices=("tuning", "rest"), default="rest")
    add("--sheets", type=Path, help="a folder for pictures of the merged pairs")
    add("--cost", type=int, nargs="*", default=(), help="numbers of images, in steps of 500")
    add("--side", type=int, default=32, help="of the images whose cost is measured")
    arguments = parser.parse_args()
    if arguments.sources:
        header("Data", "Images", *EDITS, "Merged")
    for source in arguments.sources:
        accuracy(source, arguments.root, arguments.part, arguments.sheets)
    if arguments.cost:
        times = ("Scan, s", "Sketches, s", "Matching, s", "Added", "Matching look-alikes, s")
        header("Images", *times, "Their MiB, of the process's peak", "Recall")
    for count in arguments.cost:
        cost(count, arguments.side)
