"""The trained models that the evaluation benchmarks attack. Each is trained once, and kept."""

from pathlib import Path

from benchmarks.measure import overrides, python
from study.data.dataset import Dataset
from study.data.scored import images_to_score
from study.models.folder import load_model, read_card, read_seen
from study.models.hardware import best_device, to_device, to_images
from study.settings.sections.data import DataSettings

SIGMAS_AND_EPSILONS = [
    (0, 0.1),
    (0, 0.2),
    (0.01, 0.15),
    (0.04, 0.12),
    (0.05, 0.18),
    (0.12, 0.15),
]


def _trained(folder: Path, space: str, settings: dict[str, object]) -> Path:
    if not (folder / "model.json").exists() or "history" not in read_card(folder):
        python("-m", "study.train", "--space", space, *overrides(settings), "--output", folder)
    return folder


def digits_vit(cache: Path, sigma: float = 0.05, epsilon: float = 0.18) -> Path:
    settings = {"train.gamma": 1e-5, "train.sigma": sigma, "train.epsilon": epsilon}
    settings |= {"train.epochs": 3}
    return _trained(cache / f"digits-{sigma}-{epsilon}", "trh_gamma", settings)


def cifar_model(cache: Path, cifar: Path, resnet: bool = False) -> Path:
    settings: dict[str, object] = {
        "data.source": cifar,
        "data.train_limit": 20_000,
        "data.augment": "crop_flip",
        "train.batch_size": 64,
        "train.epochs": 3,
        "train.gamma": 1e-5,
        "train.sigma": 0.01,
        "train.epsilon": "8/255",
    }
    if resnet:
        settings |= {"model.name": "resnet18.a1_in1k", "train.learning_rate": 1e-3}
        settings |= {"model.depth": "null", "model.patch_size": "null"}
        settings |= {"train.epsilon": "4/255", "evaluate.epsilon": "4/255", "train.epochs": 2}
    return _trained(cache / ("cifar-resnet" if resnet else "cifar-vit"), "small_photos", settings)


def with_test_images(folder: Path, limit: int, seed: int) -> tuple:
    """The model, the images and labels that `study.evaluate` would pick, and the radius."""
    model, recorded, device = load_model(folder), read_card(folder)["settings"], best_device()
    dataset = Dataset(DataSettings(**recorded["data"]))
    known = read_seen(folder), read_card(folder)["carved_test_split"]
    split, _ = images_to_score(dataset, model.image_size, model.classes, limit, seed, *known)
    images, labels = to_images(split.pixels, device), to_device(split.labels, device)
    return model.to(device), images, labels, recorded["evaluate"]["epsilon"]
