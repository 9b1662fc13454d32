import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from timm.data import rand_augment_transform

from study.data.augment import rand_augment
from study.data.batches import Batches, shard
from study.data.splits import Split, Splits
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
            "data.augment": st.sampled_from(["none", "shift_flip", "crop", "crop_flip"]),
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


def test_streamed_batches_are_those_from_memory(tmp_path):
    in_memory = load_splits(write_images(tmp_path, {"a": 20, "b": 20}, size=80), 72)
    streamed = replace(in_memory, train=load_splits(tmp_path, 72, memory_mib=0).train)
    settings = small_space({"train.batch_size": 8, "data.augment": "crop_flip"}).base
    sources = [Batches(data, settings) for data in (in_memory, streamed)]
    for step in (0, 1, 2, 3, 4, 9, 2):
        expected, found = (source.load(step, slice(None)) for source in sources)
        assert all((a == b).all() for a, b in zip(expected, found, strict=True))
