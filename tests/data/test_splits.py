import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from study.data.images import LazyImages
from study.data.sampling import stratified
from study.data.seen import Seen
from study.errors import InputError
from tests.helpers import load_splits, write_images
from tests.helpers import load_splits as load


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


def test_a_smaller_validation_split_gives_its_images_to_training():
    usual, smaller = load("digits"), load("digits", val_holdout=0.05)
    assert smaller.test.names == usual.test.names
    assert len(smaller.val) == 90
    assert {*smaller.train.names} == {*usual.train.names, *usual.val.names} - {*smaller.val.names}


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


def test_a_large_folder_is_read_from_disk_with_the_same_result(tmp_path):
    in_memory = load(write_images(tmp_path, {"a": 8, "b": 8}, size=20))
    on_disk = load(tmp_path, memory_mib=0)
    assert isinstance(on_disk.train.pixels, LazyImages)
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


@pytest.mark.parametrize("memory_mib", [0, 256])
def test_copies_of_held_out_images_are_kept_out_of_training(tmp_path, memory_mib):
    for split in ("train", "val", "test", "more"):
        write_images(tmp_path / split, {"a": 4, "b": 4})
    # Another format, name and class hide none of them, and neither does a limit on validation.
    Image.open(tmp_path / "test/a/0.png").save(tmp_path / "train/b/copy.bmp")
    for original, copy in (
        ("val/b/3", "train/b/9"),
        ("test/b/1", "val/a/9"),
        ("val/a/2", "more/a/9"),
    ):
        shutil.copy(tmp_path / f"{original}.png", tmp_path / f"{copy}.png")
    data = load(tmp_path, extra=str(tmp_path / "more"), val_limit=2, memory_mib=memory_mib)
    assert data.duplicates == {
        "val": ["val/a/9.png"],
        "train": ["train/b/9.png", "train/b/copy.bmp"],
        "extra": ["a/9.png"],
    }
    assert [len(split) for split in (data.train, data.val, data.test, data.extra)] == [8, 2, 8, 8]


def test_a_validation_split_that_is_the_test_split_is_refused(tmp_path):
    write_images(tmp_path / "train", {"a": 4, "b": 4})
    (tmp_path / "val").symlink_to(write_images(tmp_path / "test", {"a": 2, "b": 2}))
    with pytest.raises(InputError, match="Every image of the val split"):
        load(tmp_path)


def test_names_in_any_script_links_and_tiny_classes(tmp_path):
    store = write_images(tmp_path / "store", {"one": 1, "many": 30})
    write_images(tmp_path / "images", {"猫": 3, "cafe\u0301": 9}, size=9)
    (tmp_path / "images/كلب").symlink_to(store / "many")
    (tmp_path / "images/lone").mkdir()
    (tmp_path / "images/lone/صورة.PNG").symlink_to(store / "one/0.png")
    data = load(tmp_path / "images")
    assert data.classes == ["caf\u00e9", "lone", "كلب", "猫"]
    assert set(data.train.labels) == {0, 1, 2, 3} and set(data.test.labels) == {0, 2, 3}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"image": np.zeros((2, 8, 8, 3)), "label": [0, 1]}, "must be uint8"),
        ({"image": np.zeros((2, 3, 8, 8), np.uint8), "label": [0, 1]}, "N×H×W×3"),
        ({"image": np.zeros((2, 8, 8), np.uint8), "label": [0, 10]}, "from 0 to 9"),
        ({"data": [1]}, "but has: data"),
        ({"image": np.array([print], object), "label": [0]}, "neither a folder"),
    ],
)
def test_extra_arrays_that_cannot_be_used(tmp_path, arrays, words):
    np.savez(tmp_path / "extra.npz", **arrays)
    with pytest.raises(InputError, match=words):
        load("digits", extra=str(tmp_path / "extra.npz"))


def test_a_class_may_be_named_train(tmp_path):
    assert load(write_images(tmp_path, {"bus": 9, "train": 9})).classes == ["bus", "train"]


def test_extra_labels_are_names_where_the_classes_are_numbers(tmp_path):
    write_images(tmp_path / "images", {"1": 9, "2": 9, "10": 9})
    np.savez(tmp_path / "extra.npz", x=np.zeros((2, 8, 8), np.uint8), y=[2, 10])
    data = load(tmp_path / "images", extra=str(tmp_path / "extra.npz"))
    assert [data.classes[label] for label in data.extra.labels] == ["2", "10"]


@pytest.mark.parametrize("memory_mib", [0, 256])
@pytest.mark.parametrize("has_val", [False, True])
def test_training_on_validation_adds_its_images_and_keeps_the_test_split(
    tmp_path, has_val, memory_mib
):
    for name in ("train", "val")[: 1 + has_val]:
        write_images(tmp_path / name, {"a": 12, "b": 12})
    apart = load_splits(tmp_path)
    both = load_splits(tmp_path, train_on_validation=True, val_limit=2, memory_mib=memory_mib)
    assert both.train.names == [*apart.train.names, *apart.val.names]
    expected = np.concatenate([apart.train.pixels, apart.val.pixels])
    assert (both.train.pixels[np.arange(len(expected))] == expected).all()
    assert both.train.labels.tolist() == [*apart.train.labels, *apart.val.labels]
    assert both.test.fingerprint == apart.test.fingerprint
    seen = Seen.of(both)
    assert len(seen) == len(expected) and seen.holds(apart.val).all()
    assert both.facts()["trained_on_validation"] and "trained_on_validation" not in apart.facts()


def test_training_on_validation_keeps_to_both_limits():
    data = load_splits("digits", train_on_validation=True, train_limit=30, val_limit=10)
    assert (len(data.train), len(data.val)) == (40, 10)
