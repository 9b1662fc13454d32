import pytest

from study.errors import InputError
from study.robust.registry import ATTACKS, LOSSES, load_parts
from tests.helpers import small_space, small_trainer

STANDING_STILL = """
from study.robust.attacks import TrainingAttack, register_attack

@register_attack("Still")
class Still(TrainingAttack):
    def perturb(self, model, loss, images, start, ball):
        return images
"""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"train.loss": "trade"}, "Did you mean trades"),
        ({"train.attack": {"choices": ["pgd", "fgsm"]}}, "train.attack: 'fgsm'"),
        ({"arms": {"a": {}, "b": {"train.loss": "pgd"}}}, "train.loss: 'pgd'"),
        ({"imports": ["nowhere.py"]}, "cannot import .*nowhere.py"),
    ],
)
def test_an_unknown_part_is_refused_by_name(changes, words):
    with pytest.raises(InputError, match=words):
        load_parts(small_space(changes))


def test_a_users_attack_is_the_one_that_training_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(ATTACKS, "parts", ATTACKS.parts | {"pgd": ATTACKS["pgd"]})
    (path := tmp_path / "still.py").write_text(STANDING_STILL)
    load_parts(small_space({"imports": [str(path)], "train.attack": "still"}))
    own, none, pgd = (
        small_trainer(changes).take_step()[0]
        for changes in ({"train.attack": "still"}, {"train.epsilon": 0}, {})
    )
    assert own == none != pgd


def test_a_bundled_name_cannot_be_taken():
    with pytest.raises(InputError, match="is bundled"):
        LOSSES.register("AT")(type("Mine", (), {}))


@pytest.mark.parametrize(
    "reduce", [lambda loss: (loss.mean(), loss), lambda loss: loss, lambda loss: (loss, None)]
)
def test_a_loss_must_give_a_value_for_each_image(monkeypatch, reduce):
    class Reduced(LOSSES["at"]):
        def terms(self, *arguments):
            return reduce(super().terms(*arguments)[0])

    monkeypatch.setitem(LOSSES.parts, "reduced", Reduced)
    with pytest.raises(InputError, match="one value an image"):
        small_trainer({"train.loss": "reduced"}).take_step()
