import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from study.data import scan as scanning
from study.data.images import LazyImages, UnreadableImages
from study.data.scan import digests_of, scan
from tests.helpers import write_images


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Few files, which count as many."""
    monkeypatch.setattr(scanning, "MANY_FILES", 10)
    monkeypatch.setattr(scanning, "BYTES_AT_ONCE", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    paths = sorted(map(str, write_images(tmp_path / "images", {"a": 70}).rglob("*.png")))
    return LazyImages(np.array(paths, object), 8, "whole")


def test_several_processes_give_the_images_in_order(images):
    expected = np.stack([np.asarray(Image.open(p)).transpose(2, 0, 1) for p in images.originals])
    pixels, (digests, _) = scan(images, keep=True)
    assert (pixels == expected).all() and (digests == digests_of(expected)).all()


def test_every_unreadable_file_is_named(images):
    scan(images, keep=False)
    os.truncate(images.originals[3], 20)
    Path(images.originals[60]).unlink()
    with pytest.raises(UnreadableImages) as refusal:
        scan(images, keep=False)
    assert [line.split()[0] for line in refusal.value.problems] == list(images.originals[[3, 60]])


def test_streamed_files_are_read_again_only_after_a_change(images, monkeypatch):
    Image.new("RGB", (8, 8), "red").save(path := images.originals[5], "BMP")
    first, stat = scan(images, keep=False)[1].digests, Path(path).stat()
    sketches = scan(images, keep=True)[1].sketches
    with monkeypatch.context() as patch:
        patch.delattr(scanning, "_read")
        assert (scan(images, keep=False)[1].digests == first).all()
        assert (scan(images, keep=False)[1].sketches == sketches).all()
    Image.new("RGB", (8, 8), "blue").save(path, "BMP")  # As large as before, and as old.
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert np.flatnonzero(scan(images, keep=False)[1].digests != first).tolist() == [5]
    assert (scan(LazyImages(images.originals, 4, "whole"), keep=False)[1].digests != first).all()


@pytest.mark.parametrize("damage", [b"", b"\0" * (32 + 72 * 70)])
def test_a_damaged_cache_is_ignored(images, tmp_path, damage):
    first = scan(images, keep=False)[1].digests
    (saved,) = tmp_path.glob("cache/study/digests/*")
    saved.write_bytes(damage)
    assert (scan(images, keep=False)[1].digests == first).all()


def test_digests_from_another_decoder_are_not_reused(images, tmp_path):
    first = scan(images, keep=False)[1].digests
    (saved,) = tmp_path.glob("cache/study/digests/*")
    saved.write_bytes(saved.read_bytes().replace(first.tobytes(), (~first).tobytes()))
    assert (scan(images, keep=False)[1].digests == first).all()
