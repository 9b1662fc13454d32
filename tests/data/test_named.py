"""The named data sets, and the spaces that are bundled for them."""

import gzip
import hashlib
import pickle
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from study.data.dataset import Dataset
from study.data.scored import images_to_score
from study.data.seen import Seen
from study.errors import InputError
from study.settings.reader import bundled_spaces, read_space
from study.settings.sections.data import DataSettings
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from tests.helpers import CPU, LONG, command, load_splits, write_space

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CIFARS = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "study"


def write_cifar(name, root, monkeypatch):
    """A small archive in the real format, with torchvision told of its checksums."""
    kind, count, generator = CIFARS[name], int(name[5:]), np.random.default_rng(0)
    (folder := root / kind.base_folder).mkdir(parents=True)

    def write(file, content):
        (folder / file).write_bytes(pickle.dumps(content, 2))
        return hashlib.md5((folder / file).read_bytes()).hexdigest()

    labels = {"labels" if count == 10 else "fine_labels": list(range(count)) * 2}
    for files in ("train_list", "test_list"):
        sums = [
            [
                file,
                write(file, labels | {"data": generator.integers(0, 256, (2 * count, 3072), "u1")}),
            ]
            for file, _ in getattr(kind, files)
        ]
        monkeypatch.setattr(kind, files, sums)
    names = {kind.meta["key"]: [f"class {count - label}" for label in range(count)]}
    monkeypatch.setitem(kind.meta, "md5", write(kind.meta["filename"], names))
    with tarfile.open(root / kind.filename, "w:gz") as archive:
        archive.add(folder, folder.name)
    checksum = hashlib.md5((root / kind.filename).read_bytes()).hexdigest()
    monkeypatch.setattr(kind, "tgz_md5", checksum)
    return folder


@pytest.mark.parametrize("name", CIFARS)
def test_cifar_is_read_where_it_is_or_downloaded_once(tmp_path, monkeypatch, cache, name):
    folder = write_cifar(name, tmp_path / "root", monkeypatch)
    in_place = load_splits(name, 32, root=str(folder.parent))
    assert not cache.exists()
    first = pickle.loads((folder / CIFARS[name].test_list[0][0]).read_bytes())["data"][0]
    assert (in_place.test.pixels[0] == first.reshape(3, 32, 32)).all()
    assert in_place.classes[in_place.test.labels[0]] == f"class {name[5:]}"

    shutil.rmtree(folder)
    assert load_splits(name, 32, root=str(folder.parent)).facts() == in_place.facts()

    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{CIFARS[name].filename}"
        monkeypatch.setattr(CIFARS[name], "url", url)
        downloaded = load_splits(name, 32)
        server.shutdown()
    assert load_splits(name, 32).facts() == downloaded.facts() == in_place.facts()


def test_an_official_test_split_stays_whole_and_training_loses_its_copies(tmp_path, monkeypatch):
    write_cifar("cifar10", tmp_path, monkeypatch)
    dataset = Dataset(DataSettings(source="cifar10", root=str(tmp_path)))
    pixels = dataset.source.pixels  # 100 training images, then 20 test images.
    pixels[0] = pixels[101] = pixels[100, :, ::-1]
    data = dataset.splits(32)
    assert len(data.test) == 20 and data.duplicates == {"train": ["0"]}
    for seen in (None, Seen.of(data)):
        assert len(images_to_score(dataset, 32, data.classes, None, 0, seen, None)[0]) == 20


def test_a_folder_without_the_files_is_named(tmp_path):
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(b"cut short")
    with pytest.raises(InputError, match="no intact CIFAR10"):
        load_splits("cifar10", root=str(tmp_path))


def test_offline_nothing_is_downloaded(tmp_path):
    arguments = ("--space", write_space(tmp_path), "--data", "CIFAR10", "--gather")
    done = command("run", *arguments, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"}, status=2)
    assert "--gather" in done.stderr


@pytest.mark.skipif(not DEBIAN_FASHION_MNIST.exists(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_from_its_real_files():
    data = load_splits("fashion-mnist", 28, root=str(DEBIAN_FASHION_MNIST), train_limit=100)
    raw = gzip.decompress((DEBIAN_FASHION_MNIST / "t10k-images-idx3-ubyte.gz").read_bytes())
    assert data.test.pixels[:, 0].tobytes() == raw[16:]
    assert data.classes[data.test.labels[0]] == "Ankle boot"


def write_photos(root):
    generator = np.random.default_rng(0)
    for split, count in (("train", 12), ("val", 2), ("test", 2)):
        for number in range(count):
            (folder := root / split / f"n0144076{number % 2}").mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(generator.integers(0, 256, (9, 12, 3), np.uint8))
            image.resize((500, 375)).save(folder / f"{number}.JPEG")
    return root


@LONG
@pytest.mark.parametrize("name", bundled_spaces())
def test_a_bundled_space_takes_steps_with_its_real_model(tmp_path, monkeypatch, name):
    monkeypatch.delenv("XDG_CACHE_HOME")
    source = bundled_spaces()[name].read_text("utf-8").partition("source: ")[2].split()[0]
    changes, data = ["train.batch_size=4", "data.memory_mib=0"], None
    if source in CIFARS:
        changes.append(f"data.root={write_cifar(source, tmp_path, monkeypatch).parent}")
    elif source != "digits":
        data = str(write_photos(tmp_path))
    space = read_space(name, changes, data)
    inputs = Inputs.gather(space)
    for variant in space.variants.values():
        trainer = inputs.new_trainer(variant.base, WorkerGroup(CPU))
        before = trainer.model.head.weight.clone()
        assert all(trainer.take_step().isfinite().all() for _ in range(3))
        assert (trainer.model.head.weight != before).any()
