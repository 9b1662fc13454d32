"""Class names in examples.png."""

import json
from types import SimpleNamespace

import numpy as np
from PIL import Image

from study.data.splits import Split
from study.models.outputs import is_ours
from study.results.examples import draw_examples


def drawn(folder, classes):
    """The sheet of one image of the first class, which an attack turned into the second."""
    labels = np.array([0])
    progress = SimpleNamespace(
        examples={0: np.full((3, 8, 8), 0.1)},
        clean=labels,
        labels=labels,
        attacked=labels + 1,
        standing=lambda radius: np.array([False]),
    )
    split = Split(np.zeros((1, 3, 8, 8), np.uint8), labels, ["a"])
    evaluation = SimpleNamespace(split=split, progress=progress, headline=0)
    draw_examples(path := folder / "examples.png", evaluation, classes)
    assert is_ours(path)
    with Image.open(path) as image:
        assert json.loads(image.info["classes"]) == [classes]
        return image.tobytes()


def test_a_name_is_drawn_in_its_own_letters_or_not_at_all(tmp_path):
    # As boxes, these would look alike.
    assert drawn(tmp_path, ["кот", "a"]) != drawn(tmp_path, ["пёс", "a"])
    # No font has a lone surrogate, which is how Python reads a name that is not UTF-8.
    assert drawn(tmp_path, ["\udce9", "a"]) == drawn(tmp_path, ["class 0", "a"])
