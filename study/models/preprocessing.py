"""States how a file becomes a model's input, for programs that do without `study`."""

import math
from typing import Any

from study.data.images import CROP_SHARE, DRAFT_FACTOR
from study.settings.sections.data import Resize


def preprocessing(size: int, resize: Resize, bit_depth: int) -> dict[str, Any]:
    """What `study.data.images.decode` does, as values and in words."""
    draft = DRAFT_FACTOR * size
    shorter = math.floor(size / CROP_SHARE) if resize == "center_crop" else None
    fitting = (
        f"Resize each side to int({shorter} * side / shorter side), then crop {size} x {size} "
        f"from round((side - {size}) / 2), with halves rounded to even."
        if shorter
        else f"Resize the whole image to {size} x {size}, whatever its proportions."
    )
    return {
        "resize": resize,
        "size": size,
        "shorter_side": shorter,
        "interpolation": "bicubic",
        "antialias": True,
        "jpeg_draft_size": draft,
        "bit_depth": bit_depth,
        "steps": [
            f"Open the file with Pillow, and call draft(None, ({draft}, {draft})), which decodes a "
            "large JPEG at 1/2, 1/4 or 1/8 of its size.",
            "Turn it upright by its EXIF orientation. Ignore any colour profile.",
            f"In a file of more than 8 bits, multiply by 255 / {2**bit_depth - 1} and round."
            if bit_depth > 8
            else "Refuse a file with values above 255, for which the model has no scale.",
            "Put anything transparent on white, and convert to RGB.",
            f"{fitting} Use Pillow's BICUBIC, which antialiases, on the 8-bit image.",
            f"Divide by 255, and arrange as N x 3 x {size} x {size} in float32.",
            "Do not normalise: the model does that inside.",
        ],
    }
