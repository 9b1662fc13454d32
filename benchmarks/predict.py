"""`study.classify` against plain timm loops, from loading the model to the last label.

python -m benchmarks.predict [MODEL_DIR FOLDER]

With no arguments, it takes a pretrained ViT-Ti at 224 pixels, and JPEG crops of scikit-learn's two
photographs, small and large. The plain loops use timm's network in float32 and torchvision's
transforms: one takes a file at a time, and one has a DataLoader with a worker for each core.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import study
from benchmarks.measure import header, row, seconds, spread
from study.data.images import usable_cores
from study.models.folder import read_card, save_model
from study.models.hardware import best_device, describe
from study.models.inference import list_images
from study.settings.space import Space
from study.training.inputs import Inputs

BACKBONE = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


class Files(Dataset):
    def __init__(self, paths: list[str], card: dict) -> None:
        size, reading = card["architecture"]["image_size"], card["preprocessing"]
        side = (size, size) if reading["resize"] == "whole" else int(size / 0.875)
        steps = [transforms.Resize(side, Image.BICUBIC), transforms.CenterCrop(size)]
        self.paths, self.transform = paths, transforms.Compose([*steps, transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


@torch.inference_mode()
def plain(folder: Path, paths: list[str], batch_size: int, workers: int) -> list[str]:
    device = best_device()
    model = study.load_model(folder).to(device)  # Its forward pass is timm's own.
    batches = DataLoader(Files(paths, read_card(folder)), batch_size, num_workers=workers)
    return [model.classes[i] for x in batches for i in model(x.to(device)).argmax(1).tolist()]


def measure(name: str, folder: Path, paths: list[str], repeats: int) -> None:
    runs = {
        "ours": lambda: study.classify(folder, paths)["label"].tolist(),
        "single": partial(plain, folder, paths, 1, 0),
        "loader": partial(plain, folder, paths, 32, usable_cores()),
    }
    study.classify(folder, paths[:20])
    plain(folder, paths[:2], 1, 0)
    times, labels = {key: [] for key in runs}, {}
    for _ in range(repeats):
        for key, run in runs.items():
            times[key].append(seconds(lambda key=key, run=run: labels.update({key: run()})))
    same = sum(map(str.__eq__, labels["ours"], labels["single"]))
    ratios = (spread(list(np.divide(times[key], times["ours"]))) for key in ("single", "loader"))
    rate = len(paths) / statistics.median(times["ours"])
    row(name, f"{rate:,.0f}", *ratios, f"{same:,} of {len(paths):,}")


def write_crops(folder: Path, count: int, shape: tuple[int, int]) -> list[str]:
    photos, generator = load_sample_images().images, np.random.default_rng(0)
    for number in range(count):
        left, top = generator.integers((320, 187))
        (parent := folder / f"{number % 2}-{left // 64}").mkdir(parents=True, exist_ok=True)
        crop = Image.fromarray(photos[number % 2][top : top + 240, left : left + 320])
        crop.resize(shape).save(parent / f"{number}.jpg", quality=90)
    return list_images(folder)[0]


@torch.no_grad()
def write_model(folder: Path, images: Path) -> Path:
    """Its head is fitted, since a random one makes far more close calls than a model in use."""
    flat = {"data.source": str(images), "data.copies": "exact", "data.train_limit": 200}
    flat |= {"model.name": BACKBONE, "model.image_size": 224, "evaluate.epsilon": 4 / 255}
    space = Space.from_flat(flat | {"data.val_limit": 10, "evaluate.limit": 10})
    inputs = Inputs.gather(space)
    model, data = inputs.new_model(space.base), inputs.data(space.base)
    batches = (torch.tensor(data.train.pixels) / 255).split(8)
    features = torch.cat([model.features(batch) for batch in batches])
    fit = LogisticRegression(C=0.1, max_iter=300).fit(features.numpy(), data.train.labels)
    model.head.weight[:], model.head.bias[:] = torch.tensor(fit.coef_), torch.tensor(fit.intercept_)
    save_model(model, folder, space.base, data)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--images", type=int, default=300, help="of the small files")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    print(describe(best_device()))
    header("Files", "Images/s", "Against a file at a time", "Against a DataLoader", "Same label")
    if arguments.folder:
        paths = list_images(arguments.folder)[0]
        return measure(arguments.folder.name, arguments.model, paths, arguments.repeats)
    with tempfile.TemporaryDirectory() as scratch:
        small = write_crops(Path(scratch, "small"), arguments.images, (500, 375))
        large = write_crops(Path(scratch, "large"), arguments.images // 10, (4000, 3000))
        model = write_model(Path(scratch, "model"), Path(scratch, "small"))
        measure("500×375", model, small, arguments.repeats)
        return measure("4000×3000", model, large, arguments.repeats)


if __name__ == "__main__":
    main()
