from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.data import splits
from study.data.batches import Batches, shard
from study.data.images import ImageFiles
from study.data.sampling import stratified
from study.data.splits import Dataset, Split
from study.errors import InputError
from study.settings.schema import DataSettings
from tests.helpers import write_images


def load(source, **settings):
    return Dataset(DataSettings(source=str(source), **settings)).splits(8)


def test_the_digits_are_divided_without_overlap():
    data = load("digits")
    names = [*data.train.names, *data.val.names, *data.test.names]
    assert len(names) == len(set(names)) == 1797
    assert len(data.test) >= 250
    assert (data.train.pixels.min(), data.train.pixels.max()) == (0, 255)


def test_limits_do_not_move_the_held_out_images():
    whole, limited = load("digits"), load("digits", train_limit=100, val_limit=20)
    assert limited.test.names == whole.test.names
    assert set(limited.train.names) < set(whole.train.names)
    assert set(np.bincount(limited.train.labels)) == {10}


def test_labels_follow_the_training_folder(tmp_path):
    write_images(tmp_path / "Train", {"1": 4, "10": 4, "2": 4})
    write_images(tmp_path / "valid", {"2": 2})
    write_images(tmp_path / "test", {"10": 1})
    data = load(tmp_path)
    assert data.classes == ["1", "10", "2"]
    assert (len(data.train), list(data.val.labels), list(data.test.labels)) == (12, [2, 2], [1])
    write_images(tmp_path / "test", {"other": 1})
    with pytest.raises(InputError, match="'other'"):
        load(tmp_path)


def test_a_folder_named_test_is_tested_whole(tmp_path):
    settings = DataSettings(source=str(write_images(tmp_path / "test", {"a": 9, "b": 9})))
    assert len(Dataset(settings, only_to_test=True).listings["test"]) == 18


def test_litter_is_no_class_and_no_image(tmp_path):
    clean = load(write_images(tmp_path, {"a": 8, "b": 8}))
    write_images(tmp_path, {".ipynb_checkpoints": 1, "__MACOSX": 1, "a/.hidden": 1})
    for name in ("a/._0.png", "a/Thumbs.db", "a/notes.txt", ".DS_Store"):
        (tmp_path / name).write_text("litter")
    (tmp_path / "b" / "loop").symlink_to(tmp_path / "b")
    littered = load(tmp_path)
    assert (littered.classes, littered.train.names) == (clean.classes, clean.train.names)


def test_all_unreadable_files_are_named_at_once(tmp_path):
    write_images(tmp_path / "train", {"a": 8, "b": 8})
    write_images(tmp_path / "test", {"a": 2})
    damaged = [tmp_path / "train/a/3.png", tmp_path / "test/a/1.png"]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(InputError) as error:
        load(tmp_path)
    assert all(str(path) in str(error.value) for path in damaged)


@pytest.mark.parametrize(
    ("counts", "words"),
    [({}, "no images"), ({"a": 9}, "two or more"), ({"a": 1, "b": 1}, "is empty")],
)
def test_folders_that_cannot_be_used(tmp_path, counts, words):
    with pytest.raises(InputError, match=words):
        load(write_images(tmp_path, counts))


def test_a_large_folder_is_read_from_disk_with_the_same_result(tmp_path, monkeypatch):
    in_memory = load(write_images(tmp_path, {"a": 8, "b": 8}, size=20))
    monkeypatch.setattr(splits, "MAX_BYTES_IN_MEMORY", 0)
    on_disk = load(tmp_path)
    assert isinstance(on_disk.train.pixels, ImageFiles)
    assert on_disk.train.fingerprint == in_memory.train.fingerprint


@given(st.lists(st.integers(1, 200), min_size=1, max_size=6), st.floats(0, 1), st.integers(0, 99))
def test_samples_keep_the_classes_proportions(sizes, share, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    count = max(len(sizes), round(share * len(labels)))
    chosen = stratified(labels, count, seed)
    assert len(set(chosen)) == count
    taken = Counter(labels[chosen])
    for label, size in enumerate(sizes):
        assert taken[label] >= 1
        assert abs(taken[label] - count * size / len(labels)) <= len(sizes)


def test_a_sample_is_not_the_first_files():
    labels = np.repeat([0, 1], 100)
    assert set(stratified(labels, 10, 0)) != set(stratified(labels, 10, 1))


@given(st.integers(1, 5), st.integers(0, 20), st.sampled_from(["none", "crop", "crop_flip"]))
def test_workers_shards_make_up_the_same_batch(workers, step, augment):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 3, 8, 8), np.uint8)
    batches = Batches(Split(pixels, np.arange(30), ()), 7, augment, seed=0)
    parts = [batches.load(step, shard(7, rank, workers))[0] for rank in range(workers)]
    assert (np.concatenate(parts) == batches.load(step, slice(None))[0]).all()


def test_augmentation_shifts_and_flips():
    pixels = np.zeros((400, 3, 8, 8), np.uint8)
    pixels[:, :, 3, 1] = 255
    batch, _ = Batches(Split(pixels, np.zeros(400), ()), 400, "crop_flip", 0).load(0, slice(None))
    _, rows, columns = np.nonzero(batch[:, 0])
    assert (set(rows), set(columns)) == ({2, 3, 4}, {0, 1, 2, 5, 6, 7})
