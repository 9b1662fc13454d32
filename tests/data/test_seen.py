"""What a model or its parent saw is never tested on."""

import shutil

import numpy as np
import pytest

from study.data.dataset import Dataset
from study.data.scored import images_to_score
from study.data.seen import Seen
from study.errors import InputError
from study.settings.sections.data import DataSettings
from tests.data.pictures import EDITS, photo, save, seeds_of, write_photos
from tests.helpers import load_splits as load


def dataset(folder, **settings):
    return Dataset(DataSettings(source=str(folder), **settings))


def score(folder, seen=None, carved=None, limit=None, size=8, classes="ab", **settings):
    return images_to_score(dataset(folder, **settings), size, list(classes), limit, 0, seen, carved)


def saved(data, path, first_format=False):
    if first_format:
        np.save(path, np.concatenate([data.train.digests, data.val.digests]))
    else:
        Seen.of(data).write(path)
    return Seen.read(path, data.val.pixels.shape[-1], data.resize)


def used(data):
    return {*seeds_of(data.train), *seeds_of(data.val)}


@pytest.mark.parametrize("first_format", [False, True])
def test_a_child_at_another_size_holds_out_only_what_its_parents_did_not_see(
    tmp_path, first_format
):
    parent = load(write_photos(tmp_path / "data", range(40)), resize="center_crop")
    seen = saved(parent, tmp_path / "seen.npy", first_format)
    write_photos(tmp_path / "data", range(60), ["saved"])
    child = dataset(tmp_path / "data", split_seed=1).splits(12, inherited=seen)
    assert (len(child.test), len(child.val)) == (9, 9)
    assert not used(parent) & {*seeds_of(child.test), *seeds_of(child.val)}

    both = saved(child, tmp_path / "child.npy")
    split, _ = score(write_photos(tmp_path / "all", range(64)), both, size=12)
    assert set(seeds_of(split)) == set(range(64)) - used(parent) - used(child)


def test_a_child_on_the_same_data_has_its_parents_splits():
    parent = load("digits")
    child = dataset("digits").splits(8, inherited=Seen.of(parent))
    assert child.facts() == parent.facts() and child.findings.validated_again == len(parent.val)


def test_given_splits_lose_what_the_parent_saw_while_each_class_keeps_validation(tmp_path):
    parent = load(write_photos(tmp_path / "parent", range(20)))
    even, odd = ([seed for seed in sorted(used(parent)) if seed % 2 == rest] for rest in (0, 1))
    write_photos(tmp_path / "data/train", range(30, 40))
    write_photos(tmp_path / "data/val", [even[0], odd[0], 40])
    write_photos(tmp_path / "data/test", [even[1]], ["mirrored"])
    with pytest.raises(InputError, match="every test image"):
        dataset(tmp_path / "data").splits(8, inherited=Seen.of(parent))
    write_photos(tmp_path / "data/test", [50, 51])
    child = dataset(tmp_path / "data").splits(8, inherited=Seen.of(parent))
    assert (seeds_of(child.val), seeds_of(child.test)) == ([40, odd[0]], [50, 51])
    assert child.findings.seen_by_parent == {"val": 1, "test": 2}


def test_edited_copies_are_known_without_the_originals_and_the_limit_comes_last(tmp_path):
    data = load(write_photos(tmp_path / "data", range(30)))
    seen = saved(data, tmp_path / "seen.npy")
    for seed, edit in zip(used(data), [*EDITS.values()] * 5, strict=False):
        save(edit(photo(seed)), tmp_path / "other" / "ab"[seed % 2] / f"{seed}.png")
    with pytest.raises(InputError, match="every one of these"):
        score(tmp_path / "other", seen)
    split, lines = score(write_photos(tmp_path / "other", range(40, 46), ["saved"]), seen, limit=5)
    assert len(set(seeds_of(split))) == 5 and min(seeds_of(split)) >= 40
    assert lines[0].startswith("5 of 6 held-out") and lines[1].startswith(f"{len(used(data))} more")


@pytest.mark.parametrize("limit", [None, 4])
def test_a_model_is_evaluated_on_its_own_test_images_after_files_are_added(tmp_path, limit):
    data = dataset(write_photos(tmp_path / "data", range(40), ["saved"])).splits(8, limit)
    write_photos(tmp_path / "data", range(40, 50))
    split, _ = score(tmp_path / "data", saved(data, tmp_path / "seen.npy"), data.carving, limit)
    assert split.fingerprint == data.test.fingerprint


def test_a_first_format_model_keeps_its_carved_split_less_the_near_copies(tmp_path):
    write_photos(tmp_path / "data", range(10), ["saved"])
    older = {"copies": "test_only", "bit_depth": 16}
    data = load(write_photos(tmp_path / "data", range(40)), **older)
    seen = saved(data, tmp_path / "seen.npy", first_format=True)
    split, _ = score(tmp_path / "data", seen, data.carving, **older)
    assert set(split.names) < set(data.carving) and not used(data) & set(seeds_of(split))
    assert split.names == data.test.names


def test_other_peoples_weights_are_scored_on_test_or_val_and_never_on_train(tmp_path):
    for start, name in enumerate(("train", "val", "test")):
        write_photos(tmp_path / name, range(10 * start, 10 * start + 10))
    for name in ("test", "val"):
        split, lines = score(tmp_path, classes="cba")
        assert len(split) == 10 and all(each.startswith(f"{name}/") for each in split.names)
        assert list(split.labels) == [2] * 5 + [1] * 5 and "held" not in " ".join(lines)
        shutil.rmtree(tmp_path / name)
    with pytest.raises(InputError, match="only a training split"):
        score(tmp_path)


@pytest.mark.parametrize("inside", ["", "val", "test"])
def test_a_folder_with_one_split_or_none_is_scored_whole_and_unread_files_are_counted(
    tmp_path, inside
):
    folder = write_photos(tmp_path / inside, range(12))
    (folder / "a/0.png").rename(folder / "a/0.HEIC")
    split, lines = score(tmp_path)
    assert len(split) == 11 and "Passed over 1 " in lines[-1]
    assert (dataset(tmp_path).classes, dataset(tmp_path).sizes[0]) == (["a", "b"], (48, 48))


@pytest.mark.parametrize("content", [b"", b"\x93NUMPY\x01\x00\x04\x00{(((", b"PK\x03\x04", None])
def test_a_damaged_list_is_refused(tmp_path, content):
    np.save(path := tmp_path / "seen.npy", np.zeros((2, 2)))
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"seen\.npy"):
        Seen.read(path, 8, "whole")
