import io
import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from study.data import scan
from study.data.dataset import Dataset
from study.data.scored import images_to_score
from study.data.seen import Seen
from study.errors import InputError
from study.settings.sections.data import DataSettings
from tests.helpers import load_splits, write_images

NAMES = ["zebra", "ant"]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)


def cell(pixels, path=None):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return {"bytes": content.getvalue(), "path": path}


def write(path, seeds, names=NAMES, **columns):
    """As `datasets` writes it. A column that is None is left out."""
    usual = {"image": [cell(noise(seed)) for seed in seeds], "label": [s % 2 for s in seeds]}
    columns = {key: values for key, values in (usual | columns).items() if values is not None}
    features = {
        key: {"names": names, "_type": "ClassLabel"} if "label" in key else {"_type": "Image"}
        for key in columns
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=5)
    return path


def opened(path, **settings):
    return Dataset(DataSettings(source=str(path), **settings))


@pytest.mark.parametrize("memory_mib", [0, 256])
@pytest.mark.parametrize(
    "files",
    [
        "data/train-00000-of-00002 data/train-00001-of-00002 data/validation-0 data/test-0",
        "plain/train/0000 plain/train/0001 plain/dev/0000 plain/test/0000",
        "split=train/a split=train/b split=val/a split=test/a",
    ],
)
def test_shards_give_their_images_and_named_classes(tmp_path, cache, files, memory_mib):
    for number, name in enumerate(files.split()):
        write(tmp_path / f"{name}.parquet", range(12 * number, 12 * number + 12))
    write(tmp_path / "data/unsupervised-0.parquet", range(2), label=[-1, -1])
    write_images(tmp_path, {"assets": 1, "figures": 2})
    data = pickle.loads(pickle.dumps(load_splits(tmp_path, memory_mib=memory_mib)))
    assert data.classes == NAMES and "unsupervised" in data.findings.notes[1]
    assert bool(list(cache.iterdir())) == (not memory_mib)
    shutil.rmtree(cache)  # As on another node.
    for split, seeds in ((data.train, range(24)), (data.val, range(24, 36))):
        rows = np.random.default_rng(0).permutation(len(seeds))
        assert (split.pixels[rows].transpose(0, 2, 3, 1) == [noise(seeds[r]) for r in rows]).all()
        assert split.labels.tolist() == [seed % 2 for seed in seeds]
    assert data.test.names[3] == f"{files.split()[3]}.parquet#3"


@pytest.mark.parametrize("labels", [[-1] * 4, [None] * 4, None])
def test_a_test_split_without_labels_is_carved_instead(tmp_path, labels):
    write(tmp_path / "train.parquet", range(20))
    write(tmp_path / "test.parquet", range(20, 24), label=labels)
    data = load_splits(tmp_path)
    assert all(name.startswith("train") for name in data.test.names)
    assert "test split has no labels" in data.findings.notes[0]


@pytest.mark.parametrize(
    ("columns", "classes"),
    [
        ({"label": [10, 2, 2.0, float("nan")]}, ["2", "10"]),
        ({"label": None, "category": ["b", "a", " a", None]}, ["a", "b"]),
        ({"label": None, "kind_label": [0, 1, 2, -1], "names": list("aba")}, ["a", "b", "a (2)"]),
        ({"image": None, "jpg": [cell(noise(0))["bytes"]] * 4, "label": list("xyx ")}, ["x", "y"]),
    ],
)
def test_other_columns(tmp_path, columns, classes):
    dataset = opened(write(tmp_path / "a.parquet", range(4), **{"names": None} | columns))
    assert (dataset.classes, dataset.sizes) == (classes, [(8, 8)] * 3)


@pytest.mark.parametrize("kind", ["text", "binary", "null"])
def test_rows_may_name_files_instead(tmp_path, kind):
    write_images(tmp_path / "images", {"a": 9, "b": 9})
    paths = [f"images/{name}/{number}.png" for name in "ab" for number in range(9)]
    if kind != "text":
        struct = pa.struct({"bytes": getattr(pa, kind)(), "path": pa.string()})
        paths = pa.array([{"path": path} for path in paths], struct)
    write(tmp_path / "all.parquet", range(18), image=paths, label=[0] * 9 + [1] * 9)
    assert load_splits(tmp_path).facts() == load_splits(tmp_path / "images").facts()


def test_class_folders_win_over_a_parquet_file_among_them(tmp_path):
    write(write_images(tmp_path, {"a": 3, "b": 3}) / "notes.parquet", range(4))
    assert opened(tmp_path).classes == ["a", "b"]


def test_a_link_into_hugging_faces_cache(tmp_path):
    (tmp_path / "train.parquet").symlink_to(write(tmp_path / "blobs" / "9f2c", range(4)))
    assert opened(tmp_path / "train.parquet").classes == opened(tmp_path).classes == NAMES


def test_groups_and_a_split_column(tmp_path):
    splits, patients = ["train"] * 24 + ["Test"] * 4, [number // 4 for number in range(28)]
    path = write(tmp_path / "train.parquet", range(28), split=splits, patient=patients)
    data = load_splits(path, group_column="patient")
    train, val, test = (
        {int(name.split("#")[1]) // 4 for name in split.names}
        for split in (data.train, data.val, data.test)
    )
    assert test == {6} and val and not train & val


def test_copies_and_seen_images_are_not_scored(tmp_path):
    write(tmp_path / "first/train.parquet", range(20))
    write(tmp_path / "first/test.parquet", range(18, 24))
    data = load_splits(tmp_path / "first")
    assert len(data.train) + len(data.val) == 18
    mirrored = [cell(noise(seed)[:, ::-1]) for seed in (0, 1, 50, 51)]
    other = opened(write(tmp_path / "test-0.parquet", range(4), image=mirrored))
    split, _ = images_to_score(other, 8, NAMES, None, 0, Seen.of(data), None)
    assert split.names == ["test-0.parquet#2", "test-0.parquet#3"]


def test_a_changed_file_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MANY_FILES", 10)
    monkeypatch.setattr(scan, "usable_cores", lambda: 2)
    for start in (0, 100):
        path = write(tmp_path / "a.parquet", range(start, start + 30))
        assert load_splits(path, memory_mib=0).facts() == load_splits(path).facts()


def test_extra_images(tmp_path):
    extra = write(tmp_path / "more/train-0.parquet", range(40, 46), NAMES[::-1])
    data = load_splits(write(tmp_path / "a.parquet", range(20)), extra=str(extra))
    assert data.extra.labels.tolist() == [1, 0] * 3


GOOD = [cell(noise(seed)) for seed in range(4)]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"label": [0, 1, 0, 2]}, "#3: the label is 2"),
        ({"label": [[0], [1], [0], [1]]}, "one name or whole number"),
        ({"label": [0.5] * 4}, "one name or whole number"),
        ({"label": [-1] * 4}, "no image with a label"),
        ({"label": [0] * 4}, "only the class 'zebra'"),
        ({"label": None, "caption": list("abcd")}, "caption. Name it in data.label_column"),
        ({"label": None, "fine_label": [0] * 4, "coarse_label": [0] * 4}, "data.label_column"),
        ({"image": None, "left": GOOD, "right": GOOD}, "left, right. Name it in data.path_column"),
        ({"image": [[1, 2]] * 4}, "not image files"),
        ({"image": [*GOOD[:2], None, {"bytes": b"<html>"}]}, r"(?s)#2 .*holds no image.*#3"),
        ({"split": ["train", "train", "fold 1", "test"]}, "'fold 1' must be"),
        ({"split": ["train"] * 3 + ["test"], "group": [1] * 4}, "one group is in both"),
    ],
)
def test_bad_columns_are_named(tmp_path, columns, words):
    with pytest.raises(InputError, match=words):
        load_splits(write(tmp_path / "a.parquet", range(4), **columns))


def test_bad_files_are_named(tmp_path):
    for name in ("small", "large"):
        path = write(tmp_path / name / "train.parquet", range(4))
    with pytest.raises(InputError, match="several sets of Parquet files, in large/, small/"):
        opened(tmp_path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"train\.parquet as Parquet"):
        opened(path.parent)
