"""Small robust models of many kinds, for `benchmarks.attacks`. Each is trained once, and kept."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_digits
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from study.models.classifier import Architecture, Classifier
from study.robust.attacks.n_fgsm import NFgsm
from study.robust.attacks.pgd import Pgd
from study.robust.threat import Ball
from study.settings.sections.train import TrainSettings

Examples = tuple[Tensor, Tensor]
"""Images as bytes, and their labels."""
pgd, n_fgsm = (kind(TrainSettings(attack_steps=3)).perturb for kind in (Pgd, NFgsm))


def _shuffled(images: np.ndarray, labels: np.ndarray) -> Examples:
    order = np.random.default_rng(0).permutation(len(labels))
    return torch.tensor(images[order], dtype=torch.uint8), torch.tensor(labels[order]).long()


def _digits(split: str) -> Examples:
    digits = load_digits()
    images, labels = _shuffled(digits.images[:, None] * 255 / 16, digits.target)
    rows = slice(1200) if split == "train" else slice(1200, None)
    return images[rows], labels[rows]


def _fashion(folder: Path, split: str) -> Examples:
    def read(name: str, header: int) -> np.ndarray:
        path = folder / f"{'train' if split == 'train' else 't10k'}-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return _shuffled(read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8))


def _photos(folder: Path, classes: tuple[str, ...] = ()) -> Examples:
    names = classes or sorted(path.name for path in folder.iterdir())
    files = [sorted((folder / name).iterdir())[:1500] for name in names]
    images = [Image.open(path).convert("RGB") for f in files for path in f]
    labels = np.repeat(range(len(names)), list(map(len, files)))
    return _shuffled(np.stack(images).transpose(0, 3, 1, 2), labels)


def _numbers(digits: Examples, length: int) -> Examples:
    """Several digits in a 2×2 grid, with a class for each number that they can spell."""
    images, labels = digits
    picks = torch.randint(len(labels), (30_000, length), generator=torch.Generator().manual_seed(0))
    cells = F.pad(images[picks, 0], (0, 0, 0, 0, 0, 4 - length)).view(-1, 2, 2, 8, 8)
    grids = cells.transpose(2, 3).reshape(-1, 1, 16, 16)
    return grids, labels[picks] @ 10 ** torch.arange(length)


def _enlarged(fashion: Examples) -> Examples:
    """T-shirts and trousers at 224 pixels."""
    images, labels = (values[fashion[1] < 2][:1000] for values in fashion)
    return F.interpolate(images, 224, mode="bilinear"), labels


@dataclass(frozen=True)
class Sources:
    fashion: Path
    cifar: Path


@cache
def examples(sources: Sources, data: str, split: str) -> Examples:
    return {
        "digits": lambda: _digits(split),
        "two digits": lambda: _numbers(_digits(split), 2),
        "three digits": lambda: _numbers(_digits(split), 3),
        "Fashion-MNIST": lambda: _fashion(sources.fashion, split),
        "CIFAR-10": lambda: _photos(sources.cifar / split),
        "cars and trucks": lambda: _photos(sources.cifar / split, ("automobile", "truck")),
        "enlarged": lambda: _enlarged(_fashion(sources.fashion, split)),
    }[data]()


class SteepReLU(nn.Module):
    """Nearly a jump, so that a gradient says little about points close by."""

    def forward(self, values: Tensor) -> Tensor:
        return values * (10 * values - 5).clamp(0, 1)


class Contrast(nn.Module):
    """Clips dark and bright pixels, as the first layer of a robust MNIST model learns to do."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, images: Tensor) -> Tensor:
        return (self.gain * (images - 0.5) + 0.5).clamp(0, 1)


class Ripple(nn.Module):
    """Barely changes a pixel, but often reverses its gradient."""

    def forward(self, images: Tensor) -> Tensor:
        return images + 0.01 * (250 * images).sin()


def convnet(
    shape: torch.Size, classes: int, width: int = 16, activation: type[nn.Module] = nn.ReLU
) -> nn.Module:
    layers = [nn.Conv2d(shape[0], width, 4, 2, 1), nn.BatchNorm2d(width), activation()]
    layers += [nn.Conv2d(width, 2 * width, 4, 2, 1), nn.BatchNorm2d(2 * width), activation()]
    layers += [nn.Flatten(), nn.Linear(2 * width * (shape[1] // 4) ** 2, 100), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(100, classes))


def clipping(shape: torch.Size, classes: int, gain: float, width: int) -> nn.Module:
    return nn.Sequential(Contrast(gain), *convnet(shape, classes, width))


def rippled(shape: torch.Size, classes: int) -> nn.Module:
    return nn.Sequential(Ripple(), *convnet(shape, classes, 12))


def vit(shape: torch.Size, classes: int, patch: int, width: int = 64, depth: int = 2) -> nn.Module:
    net = VisionTransformer(
        shape[1], patch, 3, classes, embed_dim=width, depth=depth, num_heads=2, mlp_ratio=2
    )
    nn.init.normal_(net.pos_embed, std=0.2)
    architecture = Architecture("vit", shape[1], patch, depth)
    return Classifier(net, architecture, list(map(str, range(classes))), [0.5] * 3, [0.25] * 3)


@dataclass(frozen=True)
class Subject:
    data: str
    build: Callable[[torch.Size, int], nn.Module]
    training: str
    ball: Ball
    steps: int
    images: int
    """How many test images are attacked."""
    training_radius: float | None = None
    learning_rate: float = 3e-3
    batch_size: int = 64

    @property
    def is_vit(self) -> bool:
        return getattr(self.build, "func", None) is vit

    def floats(self, pixels: Tensor) -> Tensor:
        return (pixels.expand(-1, 3, -1, -1) if self.is_vit else pixels).contiguous() / 255


linf, l2 = partial(Ball, "linf"), partial(Ball, "l2")
_vit4, _vit7, _vit8 = (partial(vit, patch=patch) for patch in (4, 7, 8))
_narrow, _steep = partial(convnet, width=12), partial(convnet, activation=SteepReLU)

# The budgets of `fast` were chosen on these three alone.
TUNING = {
    "tuning-digits": Subject(
        "digits", partial(vit, patch=2, width=48), "PGD", linf(0.15), 700, 250
    ),
    "tuning-fgsm": Subject(
        "Fashion-MNIST", partial(clipping, gain=5, width=16), "FGSM", linf(0.2), 700, 200
    ),
    "tuning-cifar": Subject("CIFAR-10", convnet, "PGD", linf(8 / 255), 600, 400),
}
BENCHMARK = {
    "digits-pgd": Subject("digits", partial(_vit4, depth=4), "PGD", linf(0.18), 700, 250),
    "fashion-fgsm": Subject(
        "Fashion-MNIST", _narrow, "FGSM", linf(0.15), 1800, 250, training_radius=0.25
    ),
    "fashion-clip": Subject(
        "Fashion-MNIST", partial(clipping, gain=8, width=12), "FGSM", linf(0.3), 900, 200
    ),
    "fashion-pgd": Subject("Fashion-MNIST", convnet, "PGD", linf(0.1), 600, 200),
    "cifar-l2": Subject("CIFAR-10", convnet, "PGD", l2(0.5), 600, 300),
    "hundred": Subject("two digits", convnet, "TRADES", linf(0.12), 800, 250),
    "fashion-steep": Subject("Fashion-MNIST", _steep, "PGD", linf(0.1), 600, 150),
    "cifar-trades": Subject("CIFAR-10", _vit8, "TRADES", linf(8 / 255), 500, 500),
    "thousand": Subject("three digits", convnet, "PGD", l2(0.6), 1200, 400),
    "two": Subject("cars and trucks", _narrow, "N-FGSM", linf(8 / 255), 500, 250),
    "digits-l2": Subject("digits", _vit4, "TRADES", l2(1.2), 700, 250),
    "fashion-one-step": Subject("Fashion-MNIST", _vit7, "N-FGSM", linf(0.1), 800, 150),
    "fashion-ripple": Subject("Fashion-MNIST", rippled, "FGSM", linf(0.1), 600, 150),
    "large": Subject(
        "enlarged",
        partial(vit, patch=32),
        "N-FGSM",
        linf(0.1),
        300,
        20,
        learning_rate=3e-4,
        batch_size=8,
    ),
}


def _loss(model: nn.Module, images: Tensor, labels: Tensor, training: str, ball: Ball) -> Tensor:
    noise = ball.uniform(images.shape, torch.default_generator)
    loss = partial(F.cross_entropy, target=labels, reduction="none")
    if training == "TRADES":
        logits = model(images)

        def divergence(others: Tensor) -> Tensor:
            return (logits.softmax(1) * (logits.log_softmax(1) - others.log_softmax(1))).sum(1)

        points = pgd(model, divergence, images, noise / 10, ball)
        return (loss(logits) + 6 * divergence(model(points))).mean()
    if training == "PGD":
        return loss(model(pgd(model, loss, images, noise, ball))).mean()
    start = 2 * noise if training == "N-FGSM" else 0 * noise
    return loss(model(n_fgsm(model, loss, images, start, ball))).mean()


def _train(model: nn.Module, subject: Subject, pixels: Tensor, labels: Tensor) -> None:
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, subject.learning_rate, subject.steps)
    for step in range(subject.steps):
        rows = torch.randint(len(labels), (subject.batch_size,))
        warmth = min(1, 4 * (step + 1) / subject.steps)
        ball = Ball(subject.ball.norm, warmth * (subject.training_radius or subject.ball.radius))
        optimiser.zero_grad()
        _loss(model, subject.floats(pixels[rows]), labels[rows], subject.training, ball).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()


def load(subject: Subject, sources: Sources, weights: Path) -> tuple[nn.Module, Tensor, Tensor]:
    """The trained model, with all its test images and their labels."""
    pixels, labels = examples(sources, subject.data, "test")
    torch.manual_seed(0)
    model = subject.build(pixels.shape[1:], int(labels.max()) + 1)
    if not weights.exists():
        _train(model, subject, *examples(sources, subject.data, "train"))
        torch.save(model.state_dict(), weights)
    model.load_state_dict(torch.load(weights))
    return model.eval().requires_grad_(False), subject.floats(pixels), labels
