"""Scales images of more than 8 bits, by one bit depth for a whole data set."""

import numpy as np
from PIL import Image, ImageOps

from study.data.packed import File, open_file
from study.errors import InputError

DEPTHS = (8, 10, 12, 14, 16)


class TooFewBits(InputError):
    """A file has values that the bit depth cannot hold."""

    def __init__(self, path: str, depth: int, needed: int) -> None:
        super().__init__(path, depth, needed)
        self.needed = needed

    def __str__(self) -> str:
        path, depth, needed = self.args
        return (
            f"{path} has {needed}-bit values, but data.bit_depth is {depth}. Raise that, or save "
            "the file with 8 bits."
        )


def with_eight_bits(file: Image.Image, path: File, depth: int) -> Image.Image:
    """The opened file, upright. Pillow's own conversion would clip its values at 255."""
    low = _low_bytes(file, path) if depth < 16 else None
    ImageOps.exif_transpose(file, in_place=True)
    if low is None and not file.mode.startswith(("I", "F")):
        return file
    high = np.asarray(file)
    values = high if low is None else high.astype(np.uint16) << 8 | low
    peak, most = values.max(), 1 if file.mode == "F" else 65535
    if not 0 <= values.min() <= peak <= most:
        raise ValueError(f"its values are outside 0 to {most}; save it with 8 or 16 bits")
    if peak > (white := min(most, 2**depth - 1)):
        raise TooFewBits(str(path), depth, next(bits for bits in DEPTHS if peak < 2**bits))
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))


def _low_bytes(file: Image.Image, path: File) -> np.ndarray | None:
    """Pillow keeps only the high bytes of 16-bit colour. The other byte order gives the rest."""
    if file.format not in ("PNG", "TIFF") or not (tiles := getattr(file, "tile", None)):
        return None
    is_png = file.format == "PNG"
    if (layout := tiles[0][3] if is_png else tiles[0][3][0])[:-1] != "RGB;16":
        return None
    swapped = "RGB;16L" if layout == "RGB;16B" else "RGB;16B"
    with open_file(path) as again:
        again.tile = [
            tile._replace(args=swapped if is_png else (swapped, *tile.args[1:])) for tile in tiles
        ]
        ImageOps.exif_transpose(again, in_place=True)
        return np.asarray(again)
