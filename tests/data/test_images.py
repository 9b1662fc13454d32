import numpy as np
import pytest
from PIL import Image

from study.data.images import decode


def decoded(tmp_path, image, name="image.png", **options):
    image.save(tmp_path / name, **options)
    return decode(str(tmp_path / name), 8)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("P", "a.gif"), ("LA", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.tiff")],
)
def test_every_mode_gives_the_same_grey(tmp_path, mode, name):
    image = Image.new("L", (20, 12), 102).convert(mode)
    assert (decoded(tmp_path, image, name) == np.full((3, 8, 8), 102)).all()


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    image = Image.fromarray(np.full((8, 8), 257 * 100, np.uint16))
    assert (decoded(tmp_path, image) == 100).all()


def test_transparent_pixels_are_white(tmp_path):
    assert (decoded(tmp_path, Image.new("RGBA", (8, 8), (9, 9, 9, 0))) == 255).all()


def test_exif_rotation_is_applied(tmp_path):
    upright = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = decoded(tmp_path, Image.fromarray(np.rot90(upright)), exif=exif)
    assert (pixels == upright.transpose(2, 0, 1)).all()
