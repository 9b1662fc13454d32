"""examples.png: a column for each broken image, with its original, its attack and the change."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from study.evaluation.schedule import Evaluation
from study.evaluation.summary import attacked_predictions
from study.files import replacing

# models/outputs.py knows the file by these sizes.
_TILE, _CAPTION, _GAP = 128, 16, 8
_FONT_SIZE = 11


def draw_examples(path: Path, evaluation: Evaluation, classes: Sequence[str]) -> None:
    """The file's text `classes` has each column's true and attacked class, as JSON."""
    split, attacked = evaluation.split, attacked_predictions(evaluation)
    examples = {
        i: p for i, p in evaluation.progress.examples.items() if attacked[i] != split.labels[i]
    }
    if not examples:
        path.unlink(missing_ok=True)
        return
    width, height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    sheet = Image.new("RGB", (len(examples) * width + _GAP, 3 * height + _GAP), "white")
    pairs = [(split.labels[index], attacked[index]) for index in examples]
    fonts = _fonts_for({classes[label] for pair in pairs for label in pair})
    for column, (index, point) in enumerate(examples.items()):
        original = split.pixels[np.array([index])][0] / 255
        change = point - original
        rows = (
            ("original: ", split.labels[index], original),
            ("attacked: ", attacked[index], point),
            ("change, magnified", None, 0.5 + change / (2 * np.abs(change).max() + 1e-12)),
        )
        for row, (caption, label, pixels) in enumerate(rows):
            font = None if label is None else fonts.get(classes[label])
            if label is not None:
                caption += classes[label] if font else f"class {label}"
            cell = _cell(pixels, caption, font or ImageFont.load_default(_FONT_SIZE))
            sheet.paste(cell, (_GAP + column * width, _GAP + row * height))
    names = PngInfo()
    names.add_text("classes", json.dumps([[classes[label] for label in pair] for pair in pairs]))
    with replacing(path) as file:
        sheet.save(file, "PNG", pnginfo=names)


def _cell(
    pixels: np.ndarray, caption: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Image.Image:
    """An image of its own, so that a long caption cannot run into the next."""
    cell = Image.new("RGB", (_TILE, _CAPTION + _TILE), "white")
    ImageDraw.Draw(cell).text((0, 0), caption[:60], "black", font)
    tile = Image.fromarray((pixels * 255).round().astype(np.uint8).transpose(1, 2, 0))
    cell.paste(tile.resize((_TILE, _TILE), Image.Resampling.NEAREST), (0, _CAPTION))
    return cell


def _fonts_for(names: set[str]) -> dict[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """A font with all of each name's letters. A name that has none is left out."""
    plain = ImageFont.load_default(_FONT_SIZE)
    fonts = {name: plain for name in names if name.isascii()}
    if fonts.keys() == names:
        return fonts
    from matplotlib import font_manager  # Slow to import, and most names need none of it.

    for file in [font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())]:
        try:
            letters, font = font_manager.get_font(file), ImageFont.truetype(file, _FONT_SIZE)
        except (OSError, RuntimeError):  # Such as a font of bitmaps in other sizes.
            continue
        known = {chr(code) for code in letters.get_charmap()}
        fonts |= {name: font for name in names - fonts.keys() if set(f"{name}a:") <= known}
        if fonts.keys() == names:
            break
    return fonts
