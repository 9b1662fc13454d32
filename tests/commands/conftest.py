import pytest

import study
from tests.helpers import write_images, write_space


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`images`, the model `robust` with its evaluation, and `plain`, trained with no attack."""
    home = tmp_path_factory.mktemp("trained")
    write_images(home / "images", {"=dark": 50, "mid": 50, "pâle|": 50})
    changes = {"train.epochs": 8, "train.batch_size": 16, "evaluate.epsilon": 0.11}
    space = write_space(home, changes | {"data.holdout": 0.25, "evaluate.limit": None})
    study.train_model(space=space, data=home / "images", output=home / "robust")
    settings = {"train.epsilon": 0, "train.epochs": 3}
    study.train_model(home / "robust", settings=settings, output=home / "plain")
    return home
