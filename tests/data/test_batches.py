import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from timm.data import rand_augment_transform
from torchvision.transforms import Compose, PILToTensor, RandomHorizontalFlip, RandomResizedCrop

from study.data.augment import rand_augment, resized_crop
from study.data.batches import Batches, shard
from study.data.splits import Split, Splits
from study.errors import InputError
from tests.helpers import load_splits, small_space, write_images


def batches(pixels, labels, changes, extra=None):
    split = Split(pixels, np.asarray(labels), ())
    data = Splits(list(map(str, range(max(labels) + 1))), split, split, split, extra)
    return Batches(data, small_space(changes).base)


def flat_images(values):
    return np.array(values, np.uint8)[:, None, None, None] * np.ones((3, 8, 8), np.uint8)


@given(
    st.integers(1, 5),
    st.integers(0, 20),
    st.booleans(),
    st.fixed_dictionaries(
        {
            "data.augment": st.sampled_from(["none", "shift_flip", "crop", "resized_crop_flip"]),
            "data.balance": st.booleans(),
            "train.mixup": st.sampled_from([0, 0.5]),
            "train.cutmix": st.sampled_from([0, 1]),
            "train.randaugment": st.sampled_from([0, 9]),
        }
    ),
)
def test_workers_shards_make_up_the_same_batch(workers, step, has_extra, changes):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 3, 8, 8), np.uint8)
    extra = Split(255 - pixels, np.arange(30), ()) if has_extra else None
    source = batches(pixels, range(30), changes | {"train.batch_size": 7}, extra)
    parts = [source.load(step, shard(7, rank, workers)) for rank in range(workers)]
    for joined, whole in zip(zip(*parts, strict=True), source.load(step, slice(None)), strict=True):
        assert (np.concatenate(joined) == whole).all()


def test_augmentation_shifts_and_flips():
    pixels = np.zeros((400, 3, 8, 8), np.uint8)
    pixels[:, :, 3, 1] = 255
    source = batches(pixels, [0] * 400, {"data.augment": "crop_flip", "train.batch_size": 400})
    _, rows, columns = np.nonzero(source.load(0, slice(None))[0][:, 0])
    assert (set(rows), set(columns)) == ({2, 3, 4}, {0, 1, 2, 5, 6, 7})


@pytest.mark.parametrize(("size", "margin"), [(8, 1), (32, 2)])
@pytest.mark.parametrize("kind", ["shift", "shift_flip"])
def test_shifts_are_the_windows_of_the_reflected_image(kind, size, margin):
    image = np.random.default_rng(0).integers(0, 256, (3, size, size), np.uint8)
    padded = np.pad(image, [(0, 0), (margin, margin), (margin, margin)], "reflect")
    starts = range(2 * margin + 1)
    windows = [padded[:, y : y + size, x : x + size] for y in starts for x in starts]
    windows += [window[..., ::-1] for window in windows if kind == "shift_flip"]
    changes = {"data.augment": kind, "train.batch_size": 600}
    found, _ = batches(np.stack([image] * 600), [0] * 600, changes).load(0, slice(None))
    assert {each.tobytes() for each in np.asarray(found)} == {each.tobytes() for each in windows}


@pytest.mark.parametrize("setting", ["train.mixup", "train.cutmix"])
def test_mixed_labels_have_the_shares_of_their_pixels(setting):
    values = [0, 80, 160, 240]
    source, mixed = batches(flat_images(values), range(4), {setting: 1}), 0
    for step in range(20):
        pixels, shares = source.load(step, slice(None))
        assert pixels.mean((1, 2, 3)) == pytest.approx(shares @ values, abs=0.51)
        assert shares.sum(1) == pytest.approx(1)
        assert np.isin(pixels, values).all() or setting == "train.mixup"
        mixed += shares.max() < 0.95
    assert mixed > 10


def test_randaugment_changes_most_images_and_no_label():
    pixels = np.random.default_rng(0).integers(0, 256, (32, 3, 16, 16), np.uint8)
    plain, changed = (
        batches(pixels, range(32), {"train.randaugment": magnitude}).load(0, slice(None))
        for magnitude in (0, 9)
    )
    assert (plain[0] != changed[0]).any((1, 2, 3)).mean() > 0.5
    assert (plain[1] == changed[1]).all()


def test_randaugment_is_as_strong_as_timms_and_ignores_the_global_generators():
    coarse = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    image = Image.fromarray(coarse).resize((16, 16))
    pixels = np.tile(np.asarray(image).transpose(2, 0, 1), (3000, 1, 1, 1))
    random.seed(0), np.random.seed(0)
    transform = rand_augment_transform("rand-m7-n2-mstd0.5-inc1", {})
    theirs = np.stack([np.asarray(transform(image)).transpose(2, 0, 1) for _ in pixels])
    with ThreadPoolExecutor(2) as pool:
        ours, again = pool.map(lambda _: rand_augment(pixels, np.arange(3000), 7), range(2))
    assert (ours == again).all()
    changes = [np.abs(each - pixels.astype(int)).mean((1, 2, 3)) for each in (ours, theirs)]
    assert ks_2samp(*changes).pvalue > 0.01


def test_uneven_classes_can_be_drawn_evenly():
    labels = [0] * 950 + [1] * 50
    changes = {"data.balance": True, "train.batch_size": 1000}
    _, drawn = batches(flat_images(labels), labels, changes).load(0, slice(None))
    assert drawn.mean() == pytest.approx(0.5, abs=0.05)


def test_extra_images_take_their_share_and_an_epoch_covers_the_own(tmp_path):
    white = np.full((5, 32, 32, 3), 255, np.uint8)
    np.savez(tmp_path / "extra.npz", image=white, label=[7] * 5)
    data = load_splits("digits", train_limit=30, extra=str(tmp_path / "extra.npz"))
    source = Batches(data, small_space({"train.batch_size": 10, "data.extra_ratio": 0.7}).base)
    loaded = [source.load(step, slice(None)) for step in range(len(source))]
    pixels, labels = map(np.concatenate, zip(*loaded, strict=True))
    is_extra = (pixels == 255).all((1, 2, 3))
    assert (is_extra.mean(), set(labels[is_extra])) == (0.7, {7})
    assert len(np.unique(pixels[~is_extra], axis=0)) == 30
    assert data.facts()["images"]["extra"] == 5


@pytest.mark.parametrize("augment", ["crop_flip", "shift_flip", "resized_crop_flip"])
def test_streamed_batches_are_those_from_memory(tmp_path, augment):
    write_images(tmp_path, {"a": 20, "b": 20}, size=80)
    in_memory, streamed = (load_splits(tmp_path, 72, augment=augment, memory_mib=m) for m in (9, 0))
    settings = small_space({"train.batch_size": 8, "data.augment": augment}).base
    sources = [Batches(data, settings) for data in (in_memory, streamed)]
    for step in (0, 1, 2, 3, 4, 9, 2):
        expected, found = (source.load(step, slice(None)) for source in sources)
        assert all((a == b).all() for a, b in zip(expected, found, strict=True))


def test_resized_crops_are_drawn_as_torchvisions():
    # A pixel's red and green are its column and row, so a crop shows where it was cut.
    rows, columns = np.mgrid[:200, :250]
    image = Image.fromarray(np.dstack([columns, rows, 0 * rows]).astype(np.uint8))
    torch.manual_seed(0)
    theirs = Compose(
        [RandomResizedCrop(32, interpolation=3), RandomHorizontalFlip(), PILToTensor()]
    )
    drawn = [(resized_crop(image, 32, seed), theirs(image).numpy()) for seed in range(600)]
    first, last = np.array(drawn, int)[:, :, :2, [0, -1], [0, -1]].transpose(3, 2, 1, 0)
    for ours, expected in (*first, *(last - first), abs(last - first).prod(0)):
        assert ks_2samp(ours, expected).pvalue > 0.01


def test_resized_crops_show_what_the_final_size_loses(tmp_path):
    for number in range(12):
        noise = np.random.default_rng(number).integers(0, 256, (64, 64, 3), np.uint8)
        (folder := tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(noise).save(folder / f"{number}.png")
    data = load_splits(tmp_path, augment="resized_crop_flip")
    source = Batches(data, small_space({"data.augment": "resized_crop_flip"}).base)
    assert source.load(0, slice(None))[0].std() > 1.2 * data.val.pixels.std()


def test_with_mixup_each_worker_decodes_only_its_own_images(tmp_path, monkeypatch):
    data = load_splits(write_images(tmp_path, {"a": 6, "b": 6}), memory_mib=0)
    settings = small_space({"train.batch_size": 7, "train.mixup": 1, "train.epochs": 1}).base
    expected, opened = Batches(data, settings).load(0, slice(None))[0], []
    monkeypatch.setattr(
        Image, "open", lambda path, real=Image.open: opened.append(path) or real(path)
    )
    meeting, given = Barrier(3, timeout=60), []

    def add_up(tensor):
        given.append(tensor)
        meeting.wait()
        return sum(given)

    def as_worker(rank):
        return Batches(data, settings, add_up=add_up).load(0, shard(7, rank, 3))[0]

    with ThreadPoolExecutor(3) as pool:
        assert (np.concatenate(list(pool.map(as_worker, range(3)))) == expected).all()
    assert len(opened) == 7


def test_a_file_that_goes_missing_is_named(tmp_path):
    data = load_splits(write_images(tmp_path, {"a": 6, "b": 6}), memory_mib=0)
    (tmp_path / data.train.names[0]).unlink()
    for augment in ("none", "resized_crop_flip"):
        with pytest.raises(InputError, match=data.train.names[0]):
            Batches(data, small_space({"data.augment": augment}).base).load(0, slice(None))


@pytest.mark.parametrize("more", [{"train.mixup": 1}, {"train.cutmix": 1, "train.randaugment": 9}])
def test_batches_are_made_on_a_device_without_reading_from_it(more):
    """Tensors on the meta device have no values, and refuse to meet those of the CPU."""
    data, device = load_splits("digits", train_limit=40), torch.device("meta")
    settings = small_space({"data.augment": "shift_flip"} | more).base
    pixels, labels = Batches(data, settings, device).on_device(0, shard(32, 0, 2))
    assert (pixels.device, pixels.shape, pixels.dtype) == (device, (16, 3, 8, 8), torch.uint8)
    assert (labels.device, labels.shape) == (device, (16, 10))


def test_batches_stay_those_of_stored_studies():
    pixels = np.arange(30 * 3 * 64).astype(np.uint8).reshape(30, 3, 8, 8) * 37
    changes = {"data.augment": "crop_flip", "train.mixup": 0.5, "train.cutmix": 1}
    source = batches(pixels, range(30), changes | {"train.batch_size": 7})
    content = b"".join(
        part.tobytes() for step in range(6) for part in source.load(step, slice(None))
    )
    assert zlib.crc32(content) == 2878574566  # As release 0.1.0 makes them.


@pytest.mark.parametrize(("passes", "steps"), [(0.01, 1), (0.5, 2), (1, 4), (2.5, 10)])
def test_an_epochs_length_changes_no_batch(passes, steps):
    usual, other = (
        batches(flat_images(range(30)), range(30), {"train.batch_size": 7} | more)
        for more in ({}, {"train.passes_per_epoch": passes})
    )
    assert len(other) == steps
    for step in range(12):
        assert (other.load(step, slice(None))[1] == usual.load(step, slice(None))[1]).all()
