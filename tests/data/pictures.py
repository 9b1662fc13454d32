"""Made-up images that differ as photographs do, or only as scans do."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def photo(seed, side=48):
    coarse = np.random.default_rng(seed).integers(0, 230, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side))


def scan(seed, side=48):
    """The same bright ring, around a few faint spots."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    ring = np.hypot(x / 0.75, y / 0.9)
    pixels = 90 * (ring < 1) + 110 * ((ring > 0.85) & (ring < 1)) + random.normal(0, 3, x.shape)
    for across, down in random.uniform(-0.45, 0.45, (4, 2)):
        pixels += 45 * np.exp(-((x - across) ** 2 + (y - down) ** 2) / 0.02)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")


def saved_again(image, quality=80):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


EDITS = {
    "saved": saved_again,
    "smaller": lambda image: image.resize((36, 30)),
    "larger": lambda image: image.resize((150, 150), Image.Resampling.BILINEAR),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_photos(folder, seeds, edits=()):
    """<a or b>/<seed>.png by the seed's parity, and <seed>-<edit>.png beside it."""
    for seed in seeds:
        image, stem = photo(seed), folder / "ab"[seed % 2] / str(seed)
        save(image, stem.with_suffix(".png"))
        for edit in edits:
            save(EDITS[edit](image), stem.with_name(f"{seed}-{edit}.png"))
    return folder


def seeds_of(split):
    return [int(name.rpartition("/")[2][:-4].partition("-")[0]) for name in split.names]
