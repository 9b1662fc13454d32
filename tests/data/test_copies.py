import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from study.data import copies
from study.data.dataset import Dataset
from study.data.scan import digests_of
from study.data.sketches import sketches_of, thumbnail, thumbnails_of
from study.errors import InputError
from study.results.plan import show_plan
from study.settings.schema import nest
from study.settings.sections.data import DataSettings
from study.settings.stored import as_they_ran
from study.training.inputs import Inputs
from tests.data.pictures import EDITS, photo, save, saved_again, scan, seeds_of, write_photos
from tests.helpers import load_splits as load
from tests.helpers import small_space
from tests.stored.write_format_1 import write_scans

STORED = Path(__file__).parents[1] / "stored" / "format_1"


def groups_of(images, labels=None):
    digests = digests_of([np.asarray(image) for image in images])
    sketches = sketches_of(np.stack([thumbnail(image) for image in images]))
    labels = np.zeros(len(images), int) if labels is None else np.array(labels)
    return copies.copy_groups(digests, sketches, copies.classmates_of(labels, digests))


@pytest.mark.parametrize("few", [copies.FEW, 0], ids=["every pair", "trees"])
@pytest.mark.parametrize("draw", [photo, scan])
def test_edited_copies_are_found_and_distinct_images_stay(monkeypatch, draw, few):
    monkeypatch.setattr(copies, "FEW", few)
    images, edits = [draw(seed) for seed in range(420)], [*EDITS.values()] * 15
    groups = groups_of(images + [edit(image) for edit, image in zip(edits, images, strict=False)])
    assert np.mean(groups[420:] == groups[:90]) >= 0.98
    assert len(set(groups[:420])) >= 0.99 * 420


@pytest.mark.parametrize("count", [30, 70])
def test_an_image_with_many_copies_is_one_image(count):
    versions = [saved_again(photo(0), quality) for quality in range(95 - count, 95)]
    groups = groups_of(versions + [photo(seed) for seed in range(1, 40)])
    assert (len(set(groups[:count])), len(set(groups))) == (1, 40)


@pytest.mark.parametrize("count", [4, 30])
def test_a_class_of_one_pattern_under_noise_is_not_one_image(count):
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], count)
    noisy = [
        np.asarray(photo(label)) + random.integers(0, 25, (48, 48, 3), "u1") for label in labels
    ]
    assert len(set(groups_of(list(map(Image.fromarray, noisy)), labels))) == 3 * count


def test_plain_colours_and_one_shape_in_two_colours_stay_apart():
    shape = np.asarray(photo(0))[..., :1]
    tinted = [Image.fromarray(shape * np.array(tint, "u1")) for tint in ((1, 0, 0), (0, 1, 0))]
    plain = [Image.new("RGB", (9, 9), (level, 0, 0)) for level in (0, 0, 1, 2, 200)]
    groups = groups_of(plain + tinted + [photo(seed) for seed in range(1, 20)])
    assert groups[0] == groups[1] and len(set(groups)) == len(groups) - 1


def test_look_alikes_are_compared_with_a_bounded_number_of_others():
    sketches = np.ones((20_000, 64), np.int8)
    pairs = sum(leaves.size * leaves.shape[1] for leaves in copies._leaves(sketches))
    assert pairs < len(sketches) * copies.TREES * 2 * copies.LEAF


def test_arrays_and_files_give_the_same_thumbnails():
    image = photo(0).resize((28, 20))
    assert (thumbnails_of(np.asarray(image)[None])[0] == thumbnail(image)).all()


def test_carving_keeps_versions_together_and_training_keeps_them_all(tmp_path):
    write_photos(tmp_path, range(40), ["saved", "mirrored"])
    dataset = Dataset(DataSettings(source=str(tmp_path)))
    train, val, test = (seeds_of(getattr(dataset.splits(8), n)) for n in ("train", "val", "test"))
    assert sorted([*set(train), *val, *test]) == list(range(40))
    assert (len(train), len(val), len(test)) == (3 * 28, 6, 6)
    assert seeds_of(dataset.splits(12).test) == seeds_of(load(tmp_path, train_limit=9).test) == test
    exact = load(tmp_path, copies="exact")
    assert set(seeds_of(exact.test)) & set(seeds_of(exact.train))


def test_versions_in_a_roboflow_export_stay_together_however_they_differ(tmp_path):
    for seed in range(60):
        save(photo(seed), tmp_path / "ab"[seed // 30] / f"{seed // 3}-x_jpg.rf.{seed:032x}.jpg")
    data = load(tmp_path)
    assert not set(seeds_of(data.train)) & {*seeds_of(data.val), *seeds_of(data.test)}


def test_given_splits_lose_their_copies_and_conflicts_are_named(tmp_path):
    write_photos(tmp_path / "train", range(22), ["brighter"])
    write_photos(tmp_path / "val", range(20, 26))
    write_photos(tmp_path / "test", range(25, 30), ["smaller"])
    save(saved_again(photo(28)), tmp_path / "test/b/28-other.png")
    save(saved_again(photo(27)), tmp_path / "more/b/27.png")
    data = load(tmp_path, extra=str(write_photos(tmp_path / "more", [50])))
    assert set(seeds_of(data.train)) == set(range(20)) and seeds_of(data.extra) == [50]
    assert sorted(seeds_of(data.val) + seeds_of(data.test)) == list(range(20, 30))
    assert data.findings.conflicts == ["test/a/28-smaller.png (a) and test/b/28-other.png (b)"]
    assert data.facts()["duplicates_left_out"] == {"val": 1, "train": 4, "extra": 1, "test": 6}


def test_a_split_of_nothing_but_copies_is_refused_with_a_way_out(tmp_path):
    write_photos(tmp_path / "test", range(20))
    write_photos(tmp_path / "val", range(20, 24))
    for seed in range(20):
        save(saved_again(photo(seed)), tmp_path / "train" / "ab"[seed % 2] / f"{seed}.png")
    with pytest.raises(InputError, match=r"train split is a copy.*data\.copies: exact"):
        load(tmp_path)
    assert len(load(tmp_path, copies="exact").train) == 20


def stored(study, **changes):
    manifest = json.loads((STORED / study / "study.json").read_text())
    settings = nest(as_they_ran({"data": manifest["space"]["data"]}))["data"]
    return manifest, DataSettings(**settings | changes)


def test_the_digits_are_divided_as_in_the_first_release():
    manifest, _ = stored("finished")
    settings = DataSettings(source="digits", train_limit=640, val_limit=50)
    assert Dataset(settings).splits(8, 20).facts() == manifest["provenance"]["data"]
    assert load("digits").facts() == load("digits", copies="test_only").facts()


def test_a_stored_study_keeps_its_images_but_is_not_tested_on_near_copies(tmp_path):
    manifest, settings = stored("stopped", source=str(write_scans(tmp_path)))
    both = [Dataset(settings).splits(size) for size in (8, 12)]
    for key, name in (("training", "train"), ("validation", "val")):
        hashes = [getattr(data, name).fingerprint[:16] for data in both]
        assert hashes == manifest["identity"][f"data (hash of the {key} images)"]
    data = both[0]
    used = {name.replace("_dark", "") for name in (*data.train.names, *data.val.names)}
    leaks = [name for name in data.carving if name.replace("_dark", "") in used]
    assert leaks and not set(leaks) & set(data.test.names)


def test_the_plan_says_what_was_found(tmp_path, capsys):
    write_scans(tmp_path)
    shutil.copy(tmp_path / "0/9.png", tmp_path / "1/copy.png")
    space = small_space({"data.source": str(tmp_path), "model.image_size": 12})
    show_plan(space, Inputs.gather(space))
    printed = " ".join(capsys.readouterr().out.split())
    for words in ("15 masks", "Bit depth 12", "16 images are copies", "1/copy.png (1)", "3×12×12"):
        assert words in printed
