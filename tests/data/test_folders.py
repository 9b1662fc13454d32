"""Folders as they are handed out."""

import itertools
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from study.data.dataset import Dataset
from study.data.extra import open_extra
from study.data.images import decode
from study.errors import InputError
from study.settings.sections.data import DataSettings
from tests.data.pictures import photo, save, write_photos
from tests.helpers import load_splits as load
from tests.helpers import write_images


def listed(folder, **settings):
    return Dataset(DataSettings(source=str(folder), **settings)).source


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("scan (1).png", "scan (1)_mask_2.png"),
        ("1.jpg", "1-Segmentation.png"),
        ("1.png", "mask_1.png"),
        ("1_image.png", "1_mask.png"),
        ("images/1.png", "masks/1.png"),
        ("p7/1.png", "p7/masks/1_gt.png"),
    ],
)
def test_masks_are_passed_over_and_counted(tmp_path, image, mask):
    for name in (image, mask, "woman_mask.png"):
        save(photo(0), tmp_path / "with_mask" / name)
    source = listed(tmp_path)
    assert source.splits["train"].names == [f"with_mask/{image}", "with_mask/woman_mask.png"]
    assert "1 masks" in source.notes()[0]
    assert len(listed(tmp_path, skip_masks=False).splits["train"]) == 3


@pytest.mark.parametrize(
    "folders",
    [
        ["seg_train/seg_train/a", "seg_test/seg_test/a", "seg_pred"],
        ["TrainSet/a", "TestSet/a"],
        ["training_data/a", "training_data/b", "other/a", "other/b"],
        ["images", "masks"],
    ],
)
def test_splits_and_masks_are_not_taken_for_classes(tmp_path, folders):
    write_images(tmp_path, dict.fromkeys(folders, 1))
    with pytest.raises(InputError, match=r"not classes.*data\.layout: literal"):
        listed(tmp_path)
    assert len(listed(tmp_path, layout="literal").splits["train"]) == len(folders)


@pytest.mark.parametrize(
    "folders",
    [["cat/day", "cat/night", "dog/day", "dog/night"], ["bullet_train", "test_tube", *"abc"]],
)
def test_real_classes_may_share_subfolders_or_have_a_splits_word(tmp_path, folders):
    assert len(listed(write_images(tmp_path, dict.fromkeys(folders, 1))).splits["train"]) > 3


def test_splits_may_stand_inside_the_classes(tmp_path):
    data = load(write_images(tmp_path, {"a/train": 5, "a/Test": 1, "b/train": 5, "b/test": 1}))
    assert (data.classes, data.test.names) == (["a", "b"], ["a/Test/0.png", "b/test/0.png"])


@pytest.mark.parametrize("unlabelled", ["test", "test/test", "test/unknown"])
def test_an_unlabelled_test_folder_gives_way_to_a_carved_one(tmp_path, unlabelled):
    write_photos(tmp_path / "train/train", range(20))
    save(photo(99), tmp_path / unlabelled / "1.png")
    data = load(tmp_path)
    assert data.classes == ["a", "b"] and data.carving == data.test.names
    assert "test/ has no class folders" in data.findings.notes[0]


@pytest.mark.parametrize(
    "target", ["..", "../..", "../dog", "../dog/deep", "../dog/0.png", "up.png"]
)
def test_a_link_never_lends_a_file_to_another_class(tmp_path, target):
    write_images(tmp_path / "elsewhere", {"x": 1})
    before = listed(write_images(tmp_path / "data", {"cat": 2, "dog": 2, "dog/deep": 1})).splits
    (tmp_path / "data/cat" / ("up.png" if target.endswith("0.png") else "up")).symlink_to(target)
    assert listed(tmp_path / "data").splits == before


def test_folders_that_all_link_to_each_other_are_read_once(tmp_path):
    names = [f"class{number}" for number in range(12)]
    before = listed(write_images(tmp_path, dict.fromkeys(names, 1))).splits
    for one, other in itertools.product(names, names):
        (tmp_path / one / other).symlink_to(tmp_path / other)
    (tmp_path / names[0] / "itself").symlink_to("itself")
    assert listed(tmp_path).splits == before


def test_a_literal_layout_follows_links_as_the_first_release_did(tmp_path):
    (write_images(tmp_path, {"cat": 1, "dog": 1}) / "cat/up").symlink_to("..")
    names = listed(tmp_path, layout="literal").splits["train"].names
    assert names == ["cat/0.png", "cat/up/dog/0.png", "dog/0.png"]


def test_folders_deeper_than_pythons_stack_are_read(tmp_path):
    chain = list(itertools.accumulate([f"{tmp_path}/a", *["/d"] * 1100]))
    for folder in chain:
        os.mkdir(folder)  # noqa: PTH102
    photo(0).save(deepest := f"{chain[-1]}/0.png")
    try:
        assert len(listed(tmp_path).splits["train"]) == 1
    finally:  # pytest's own clean-up recurses.
        os.remove(deepest)  # noqa: PTH107
        for folder in reversed(chain):
            os.rmdir(folder)  # noqa: PTH106


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_one_scale_serves_the_data_set_though_only_its_last_file_is_bright(tmp_path, bits):
    for seed in range(12):
        grey = np.asarray(photo(seed, 8))[..., 0] // (1 if seed == 9 else 8)
        name = f"{'ab'[seed % 2]}/{seed}.png"
        save(Image.fromarray(grey), tmp_path / "8" / name)
        save(Image.fromarray((grey * ((2**bits - 1) / 255)).astype("u2")), tmp_path / "16" / name)
    data = load(tmp_path / "16")
    assert data.bit_depth == bits and data.facts() == load(tmp_path / "8").facts()
    assert load(tmp_path / "16", memory_mib=0).test.pixels.bit_depth == bits
    if bits > 10:
        with pytest.raises(InputError, match=r"-bit values, but data\.bit_depth is 10"):
            load(tmp_path / "16", bit_depth=10)


def test_twelve_bit_colour_is_scaled_too(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    pixels = np.asarray(photo(0, 8))
    rows = b"".join(b"\0" + row.tobytes() for row in (pixels * (4095 / 255)).astype(">u2"))
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows)
    (path := tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (*chunks, b"IEND")))
    )
    assert (decode(str(path), 8, bit_depth=12) == pixels.transpose(2, 0, 1)).all()


def test_an_npz_that_is_damaged_anywhere_is_read_or_refused(tmp_path):
    images, path = np.stack([photo(seed, 8) for seed in range(2)]), tmp_path / "extra.npz"
    np.savez_compressed(path, image=images, label=[0, 1])
    intact, refusals = path.read_bytes(), 0
    for place in range(0, len(intact), 3):
        path.write_bytes(intact[:place] + b"\xff\xff" + intact[place + 2 :])
        try:
            source = open_extra(path, ["a", "b"], DataSettings(source="digits"))
            assert (source.pixels == images).all()
        except InputError:
            refusals += 1
    assert refusals > 100
