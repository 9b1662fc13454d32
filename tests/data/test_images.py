import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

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


@pytest.mark.parametrize("shape", [(500, 375), (333, 480), (100, 90)])
def test_the_centre_crop_is_torchvisions(tmp_path, shape):
    coarse = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    Image.fromarray(coarse).resize(shape).save(path := tmp_path / "photo.png")
    resize = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)
    expected = np.asarray(transforms.CenterCrop(224)(resize(Image.open(path))), int)
    assert (decode(str(path), 224, "center_crop").transpose(1, 2, 0) == expected).all()


@pytest.mark.parametrize("name", ["a.avif", "a.bmp", "a.JPG", "a.ppm", "a.tif", "a.webp"])
def test_every_format_gives_the_same_colour(tmp_path, name):
    pixels = decoded(tmp_path, Image.new("RGB", (400, 90), (200, 100, 40)), name)
    assert np.abs(pixels.mean((1, 2)) - (200, 100, 40)).max() < 4


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    with pytest.raises(ValueError, match="over 80,000,000 pixels"):
        decoded(tmp_path, Image.new("1", (10_000, 9_000)))
