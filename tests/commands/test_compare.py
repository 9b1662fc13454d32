import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import study
from study import compare, evaluate
from study.errors import InputError
from study.evaluation.attacker import Attacker
from study.models.folder import read_card, save_model
from study.pipeline.saved_settings import space_from
from study.training.inputs import Inputs
from tests.helpers import FORMAT_1, read_csv, read_json, write_images

QUICK = {"preset": "fast", "workers": 1, "epsilon": 0.11}


@pytest.fixture(scope="module")
def evaluated(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("evaluated")
    for name in ("plain", "robust"):
        folder = shutil.copytree(trained / name, home / name)
        evaluate.main([str(folder), "--preset", "fast", "--workers", "1"])
    return home


@pytest.fixture
def attacked(monkeypatch):
    """The images of each batch that gets to an attacker."""
    counts, call = [], Attacker.__call__

    def counting(self, batch):
        counts.append(len(batch.indices))
        return call(self, batch)

    monkeypatch.setattr(Attacker, "__call__", counting)
    return counts


def sibling(trained, folder, *overrides):
    """An untrained model with other settings."""
    space = space_from(trained / "plain", overrides)
    inputs = Inputs.gather(space)
    save_model(inputs.new_model(space.base), folder, space.base, inputs.data(space.base))
    return folder


def test_it_agrees_with_separate_evaluations_and_a_paired_t_test(trained, evaluated, tmp_path):
    models = [str(trained / name) for name in ("plain", "robust")]
    compare.main([*models, "--workers", "1", "--output", str(tmp_path)])
    rows, standing = read_csv(tmp_path / "comparison.csv"), []
    for row in rows:
        result = read_json(evaluated / row["model"] / "evaluation.json")
        assert [float(row[f"robust{end}"]) for end in ("_low", "_high")] == result[
            "robust_interval"
        ]
        curve = [float(value) for key, value in row.items() if key.startswith("robust_at_")]
        assert len(curve) == 4 and curve[1] == float(row["robust"]) == result["robust"]
        assert result["clean"] >= curve[0] >= curve[1] >= curve[2] >= curve[3] < curve[0]
        table = read_csv(evaluated / row["model"] / "images.csv")
        standing.append(np.array([image["robust"] == "True" for image in table], float))
    interval = stats.ttest_rel(standing[1], standing[0]).confidence_interval()
    ends = [float(rows[1][f"robust_difference_{end}"]) for end in ("low", "high")]
    assert ends == pytest.approx(interval) and not rows[0]["robust_difference"]
    assert {"plain", "robust"} <= set(
        ElementTree.parse(tmp_path / "curves.svg").getroot().itertext()
    )


@pytest.mark.parametrize("limit", [None, 10])
def test_finished_evaluations_are_reused(evaluated, tmp_path, attacked, limit):
    models = [evaluated / "plain", evaluated / "robust"]
    for _ in range(2):  # It replaces its own files.
        table = study.compare_models(models, output=tmp_path, limit=limit, **QUICK)
    results = [read_json(folder / "evaluation.json") for folder in models]
    assert not attacked and table.images[0] == (limit or results[0]["images"])
    assert limit or table.robust.tolist() == [result["robust"] for result in results]


def test_an_evaluation_of_other_weights_or_attacks_is_not(evaluated, tmp_path, attacked):
    models = [evaluated / "plain", shutil.copytree(evaluated / "robust", tmp_path / "robust")]
    study.compare_models(models, output=tmp_path, limit=3, **QUICK | {"epsilon": 0.5})
    assert attacked
    attacked.clear()
    for name in ("evaluation.json", "images.csv"):
        shutil.copy(models[0] / name, models[1])
    study.compare_models(models, output=tmp_path, limit=3, **QUICK)
    assert attacked


def test_a_format_1_winners_evaluation_is_reused(tmp_path, capsys):
    models = [FORMAT_1 / "finished", FORMAT_1 / "finished/ordinary"]
    table = study.compare_models(models, None, tmp_path, epsilon=0.05, preset="apgd", limit=20)
    assert capsys.readouterr().out.count("finished evaluation, for 20 of") == 2
    summary = read_json(FORMAT_1 / "finished/summary.json")
    assert table.robust.tolist() == [
        summary["best"]["evaluation"]["robust"],
        summary["ordinary"]["robust"],
    ]


def test_only_images_that_no_model_saw_are_scored(trained, evaluated, tmp_path):
    models = [evaluated / "robust", sibling(trained, tmp_path / "other", "data.split_seed=1")]
    first, second = (set(read_card(folder)["carved_test_split"]) for folder in models)
    table = study.compare_models(models, output=tmp_path, **QUICK)
    assert 0 < table.images[0] == len(first & second) < len(first)
    rows = [row for row in read_csv(models[0] / "images.csv") if row["image"].lstrip("'") in second]
    assert table.robust[0] == np.mean([row["robust"] == "True" for row in rows])
    assert table.verdict[1] == "no better than constant"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("evaluate.epsilon=0.2", "different threats"),
        ("model.image_size=16", "--input-size"),
        ("data.resize=center_crop", "different parts"),
        ("data.source=digits", "different data"),
    ],
)
def test_an_unfair_comparison_is_refused(trained, tmp_path, attacked, override, words):
    with pytest.raises(InputError, match=words):
        models = [trained / "plain", sibling(trained, tmp_path / "other", override)]
        study.compare_models(models, output=tmp_path / "out")
    assert not attacked and not (tmp_path / "out").exists()


def test_models_of_two_sizes_meet_at_one_on_new_images(trained, tmp_path):
    models = [trained / "robust", sibling(trained, tmp_path / "large", "model.image_size=16")]
    new = write_images(tmp_path / "new", {"=dark": 3, "mid": 3, "pâle|": 3})
    seen = {f"mid/{n}.png" for n in range(50)} - set(read_card(models[0])["carved_test_split"])
    shutil.copy(trained / "images" / min(seen), new / "mid/seen.png")
    table = study.compare_models(models, new, tmp_path, input_size=8, **QUICK)
    assert table.image_shape.tolist() == ["3x8x8"] * 2 and table.images[0] == 9


@pytest.mark.parametrize("name", ["comparison.csv", "comparison.md", "curves.svg"])
def test_a_users_file_is_not_replaced(trained, tmp_path, attacked, name):
    (tmp_path / name).write_text("model,clean\n")
    with pytest.raises(InputError, match="did not write"):
        study.compare_models([trained / "plain", trained / "robust"], output=tmp_path)
    assert not attacked and (tmp_path / name).read_text() == "model,clean\n"


def test_one_model_is_not_enough(trained, tmp_path):
    for models in (trained / "plain", [trained / "plain", trained / "robust/../plain"]):
        with pytest.raises(InputError, match="two or more"):
            study.compare_models(models, output=tmp_path)
