import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Normalize, RandomHorizontalFlip, ToTensor

import study
from study.data import spool as spooling
from study.data.from_torch import save_dataset
from study.data.spool import spool
from study.errors import InputError
from tests.helpers import interior_images, linear_model, load_splits, write_images

PIXELS = np.random.default_rng(0).integers(0, 256, (22, 3, 8, 8), np.uint8)
LABELS = [number % 11 for number in range(22)]
FORMS = {
    "bytes": lambda x, y: (torch.tensor(x), torch.tensor(y)),
    "floats": lambda x, y: (torch.tensor(x) / 255, y),
    "array": lambda x, y: (x.transpose(1, 2, 0), np.array([y]), "more"),
    "dict": lambda x, y: {"img": Image.fromarray(x.transpose(1, 2, 0)), "label": y},
}


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def test_every_form_of_the_same_images_is_one_source(cache):
    paths = set()
    for form in FORMS.values():
        items = list(map(form, PIXELS, LABELS))
        paths.add(
            save_dataset({"Validation": items[:2], "train": Stream(items[4:]), "test": items[2:4]})
        )
        next(cache.rglob("*.pnm")).unlink()  # It is saved again.
    (path,) = paths
    assert save_dataset({"val": items[:2], "train": items[4:], "test": items[2:4]}) == path
    data = load_splits(path)
    assert (data.train.pixels == PIXELS[4:]).all() and (data.val.pixels == PIXELS[:2]).all()
    assert (data.classes, data.train.labels.tolist()) == (list(map(str, range(11))), LABELS[4:])
    assert save_dataset(items) != save_dataset(items[1:])


def test_an_image_folder_keeps_its_class_names_and_its_own_files(tmp_path, cache):
    expected = load_splits(write_images(tmp_path, {"cat": 9, "dog": 9}))
    for transform, copies in ((None, 0), (ToTensor(), 18)):
        data = load_splits(save_dataset(Subset(ImageFolder(tmp_path, transform), range(18))))
        assert (data.classes, data.facts()) == (["cat", "dog"], expected.facts())
        assert len(list(cache.rglob("*.pnm"))) == copies
    swapped = ImageFolder(tmp_path, target_transform=lambda label: 1 - label)
    assert load_splits(save_dataset(swapped)).classes == ["0", "1"]


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (Compose([ToTensor(), Normalize(0.5, 0.5)]), r"in \[0, 1\].*not in a transform"),
        (lambda image: ToTensor()(image) * 255, "Divide them by 255"),
        (RandomHorizontalFlip(), "random transforms"),
        (lambda image: torch.rand(5, 8, 8), "1 or 3 channels"),
        (str, "must be a PIL image"),
    ],
)
def test_transforms_that_a_study_cannot_take(tmp_path, transform, words):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=words):
        save_dataset(ImageFolder(write_images(tmp_path, {"a": 9, "b": 9}), transform))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], "has no images"),
        (7, "Expected a torch Dataset"),
        (list(PIXELS), "an image and its label"),
        ([(PIXELS[0], 0.5)], "whole number"),
        ([(PIXELS[0], np.eye(3, dtype=int)[0])], "whole number"),
        ([(PIXELS[0], 0), (PIXELS[1], "cat")], "all be names"),
        ({"all": []}, "train, val or test"),
        (DataLoader([]), "loader.dataset"),
    ],
)
def test_what_is_no_dataset(data, words):
    with pytest.raises(InputError, match=words):
        save_dataset(data)


def test_a_spool_on_disk_gives_the_very_floats(monkeypatch):
    monkeypatch.setattr(spooling, "MOST_BYTES_IN_MEMORY", 1000)
    images = torch.cat([torch.tensor(PIXELS[:11]) / 255, torch.rand(11, 3, 8, 8)])
    split = spool(DataLoader(TensorDataset(images, torch.tensor(LABELS)), 7))
    rows = np.array([20, 3, 12, 0])
    assert torch.equal(torch.tensor(split.pixels[rows]), images[rows])
    assert split.select(np.array([3, 12])).labels.tolist() == [3, 1]


def test_a_dataset_or_loader_is_scored_as_its_tensors_are():
    torch.manual_seed(0)
    model, images = linear_model(4), interior_images(9)
    dataset = TensorDataset(images, labels := model(images).argmax(1))
    options = {"preset": "fast", "workers": 1}
    results = [
        study.evaluate_model(model, images, labels, 0.004, **options),
        study.evaluate_model(model, dataset, epsilon=0.004, **options),
        study.evaluate_model(model, DataLoader(dataset, 4, shuffle=True), 0.004, **options),
    ]
    assert 0 < results[0]["robust"] < 1
    assert len({(each["images"], each["clean"], each["robust"]) for each in results}) == 1
    for arguments, words in [
        ((dataset,), "epsilon is needed"),
        ((images, 0.1), "with their labels"),
        ((dataset, labels, 0.1), "DataLoader alone"),
        ((TensorDataset(images - 0.5, labels), 0.1), "Normalise inside"),
        (([(images[0], 0), (images[0, :, :3], 1)], 0.1), "one size"),
    ]:
        with pytest.raises(ValueError, match=words):
            study.evaluate_model(model, *arguments)
