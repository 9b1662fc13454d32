"""The methods paragraph, against the stored model's card."""

from typing import get_args

import pytest

from study.models.folder import read_card
from study.results.judgement import judged
from study.results.methods import methods_paragraph
from study.settings.schema import DECLARED, FIELDS, flatten, nest
from study.settings.sections.data import Augment
from tests.helpers import FORMAT_1, read_json
from tests.results.studies import with_fast

CARD = read_card(FORMAT_1 / "model")
RESULT = judged(read_json(FORMAT_1 / "finished/evaluation/evaluation.json"))
# With these, every other setting of the recipe has an effect.
RECIPE = flatten(CARD["settings"]) | {"train.loss": "trades", "train.gamma": 0.5}
OTHER_CHOICE = {"loss": "mart", "prior": "pretrained", "attack": "n_fgsm"}
OTHER_CHOICE |= {"optimizer": "muon", "schedule": "linear"}


def paragraph(changes, result=None, **fields):
    return methods_paragraph(CARD | {"settings": nest(RECIPE | changes)} | fields, result)


@pytest.mark.parametrize(
    "key", [key for key in FIELDS if key.startswith("train.") and DECLARED[key].effect == "result"]
)
def test_every_setting_of_the_recipe_shows(key):
    value = RECIPE[key]
    if isinstance(value, str):
        other = OTHER_CHOICE[key.removeprefix("train.")]
    else:
        other = not value if isinstance(value, bool) else value + 0.125
    assert paragraph({key: other}) != paragraph({})


def test_every_augmentation_is_put_in_words():
    texts = {paragraph({"data.augment": kind}) for kind in get_args(Augment)}
    assert len(texts) == len(get_args(Augment))
    assert sum("random " in text.partition("We also used")[2] for text in texts) == len(texts) - 1


def test_it_tells_of_the_model_as_it_is_and_of_no_path():
    shape = {"name": "vit_tiny", "image_size": 8, "patch_size": 4, "depth": 4, "resized_to": 16}
    changes = {"data.source": "/home/ann/scans", "model.weights": "/home/ann/a", "model.depth": 4}
    text = paragraph(changes, architecture=shape)
    assert "its first 4 blocks, resizing its input to 16×16, on 16 patches of 4×4" in text
    assert "“scans”" in text and "8×8 RGB" in text and "/home" not in text


def test_it_claims_only_what_was_done():
    plain = paragraph({"train.epsilon": 0, "train.gamma": 0}, RESULT)
    assert "no attack" in plain and not any(word in plain for word in ("step PGD", "γ", "σ"))
    assert "first two of AutoAttack" in plain and "We kept epoch 4" in plain
    both = paragraph({"data.train_on_validation": True}, RESULT | with_fast(RESULT))
    assert "was 45.0%" in both and "AutoAttack alone it was 50.0%" in both
    assert "kept the last epoch" in both and "on validation" not in both
    fast = paragraph({}, RESULT | {"method": "Fast attack", "data_sha256": "of others"})
    assert "not under AutoAttack" in fast and "separately chosen" in fast
