import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

import study
from study import evaluate as evaluate_command
from study.errors import InputError
from study.models.folder import save_model
from tests.helpers import FORMAT_1, ROOT, read_csv, read_json, small_trainer


def write_images(folder, count):
    """Dim grey noise, with a lighter row whose place gives the class."""
    random = np.random.default_rng(count)
    for row, name in enumerate(("2", "10", "7")):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 50, (8, 8), np.uint8)
            pixels[row::4] += 70
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def trained(folder, source, epochs):
    changes = {"data.source": str(source), "train.epochs": epochs, "evaluate.epsilon": 0.02}
    trainer = small_trainer(changes)
    while not trainer.finished:
        trainer.advance()
    save_model(trainer.model, folder, trainer.settings, trainer.data)
    return trainer.model


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A model folder with its images, new images, and its weights in numeric order of classes."""
    home = tmp_path_factory.mktemp("home")
    model = trained(home / "model", write_images(home / "images", 60), 10)
    write_images(home / "new", 10)
    weights = model.net.state_dict()
    numeric = {name: weights[name][[1, 2, 0]] for name in ("head.weight", "head.bias")}
    torch.save(weights | numeric, home / "numeric.pth")
    (home / "classes.txt").write_text("2\n7\n10\n")
    return home


@pytest.fixture
def evaluate(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)

    def evaluate(line, *more):
        options = ["--epsilon", "0.02", "--preset", "apgd", "--workers", "1", "--output", tmp_path]
        evaluate_command.main([*line.split(), *map(str, [*more, *options])])
        return read_json(tmp_path / "evaluation.json")

    return evaluate


def scored(folder):
    return [row["image"] for row in read_csv(folder / "images.csv")]


def test_another_order_of_classes_is_refused_until_it_is_given(evaluate, tmp_path):
    line = "test_vit --weights numeric.pth --data new"
    with pytest.raises(InputError, match=r"numeric order \(2, 7, 10\).*--classes"):
        evaluate(line)
    assert not list(tmp_path.iterdir())
    theirs, ours = evaluate(line, "--classes", "classes.txt"), evaluate("model --data new")
    assert (theirs["images"], theirs["by_class"]) == (30, ours["by_class"]) and ours["clean"] > 0.9


def test_fewer_folders_than_logits(evaluate, home, tmp_path):
    shutil.copytree(home / "new/10", tmp_path / "few/10")
    line = f"test_vit --weights numeric.pth --data {tmp_path / 'few'}"
    with pytest.raises(InputError, match=r"has 3 classes.*--classes"):
        evaluate(line)
    assert evaluate(line, "--classes", "classes.txt")["by_class"]["10"]["clean"] > 0.8


def test_wrong_preprocessing_is_refused(evaluate):
    with pytest.raises(InputError, match=r"near chance.*--mean"):
        evaluate("test_vit --weights numeric.pth --data new --classes classes.txt --mean 9 9 9")


def test_a_poor_model_folder_is_refused_only_on_other_data(evaluate, home, tmp_path):
    trainer = small_trainer({"data.source": str(home / "images")})
    trainer.model.head.bias.data[0] = 50
    save_model(trainer.model, tmp_path / "poor", trainer.settings, trainer.data)
    assert evaluate(f"{tmp_path}/poor")["collapsed"]
    with pytest.raises(InputError, match="near chance"):
        evaluate(f"{tmp_path}/poor --data new")


@pytest.mark.parametrize("model", ["model", "test_vit --weights model/model.safetensors"])
@pytest.mark.parametrize("name", ["moved", "test"])
def test_images_that_it_saw_are_never_scored(evaluate, home, tmp_path, model, name):
    images = shutil.copytree(home / "images", tmp_path / name)
    evaluate(model, "--data", images)
    assert scored(tmp_path) == read_json(home / "model/model.json")["carved_test_split"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model --data digits", "not trained on: '0'"),
        ("test_resnet --weights model/model.safetensors --data new", "do not fit"),
        ("model --weights-key ema", "goes with --weights"),
        ("model --set train.epochs=2", "data.KEY"),
    ],
)
def test_what_does_not_fit(evaluate, line, words):
    with pytest.raises(InputError, match=words):
        evaluate(line)


def test_a_users_file_stops_it_before_any_work(evaluate, tmp_path):
    (tmp_path / "images.csv").write_text("image,label\n")
    with pytest.raises(InputError, match="did not write"):
        evaluate("model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["image,label\n"]


def test_a_vit_with_no_position_table_takes_the_images_size(evaluate, tmp_path):
    net = timm.create_model("vit_small_patch16_dinov3", num_classes=3, patch_size=4, depth=1)
    torch.save(net.state_dict(), tmp_path / "w.pth")
    result = evaluate(f"vit_small_patch16_dinov3 --weights {tmp_path}/w.pth --data new --limit 3")
    assert result["image_shape"] == [3, 8, 8]


def test_files_are_read_at_the_bit_depth_that_the_model_records(evaluate, home, tmp_path):
    model = shutil.copytree(home / "model", tmp_path / "model")
    card = read_json(model / "model.json")
    card["preprocessing"]["bit_depth"] = 12
    (model / "model.json").write_text(json.dumps(card))
    for path in home.glob("new/*/*"):  # Their values alone would suggest 11 bits at most.
        deep = tmp_path / "deep" / path.parent.name / path.name
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(Image.open(path)).astype(np.uint16) * 16 + 4).save(deep)
    files = tmp_path / "deep/7/0.png", home / "new/7/0.png"
    first, second = study.classify(model, files)["probability"]
    assert first == pytest.approx(second, abs=1e-6)
    deep, plain = (evaluate(f"{model} --data {data}") for data in (tmp_path / "deep", "new"))
    assert deep["data_sha256"] == plain["data_sha256"]


def test_a_model_folder_of_format_1_gets_its_figure_again(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format_1/model", tmp_path / "old")
    before = read_json(folder / "evaluation.json")
    evaluate_command.main([str(folder), "--limit", "10", "--workers", "1"])
    after = read_json(folder / "evaluation.json")
    for field in ("clean", "robust", "weights_sha256", "data_sha256"):
        assert after[field] == before[field]


def test_carved_images_are_known_by_their_contents_not_their_names(evaluate, home, tmp_path):
    assert evaluate("model --data", write_images(tmp_path / "others", 61))["images"] == 183
    renamed = shutil.copytree(home / "images", tmp_path / "renamed")
    (renamed / "7").rename(renamed / "seven")
    with pytest.raises(InputError, match="'seven'"):
        evaluate("model --data", renamed)


def test_an_output_among_the_data_is_no_class(evaluate, home, tmp_path):
    data = shutil.copytree(home / "new", tmp_path / "data")
    shutil.copytree(FORMAT_1 / "finished/evaluation", data / "evaluation")
    assert evaluate("model --data", data)["images"] == 30


def test_a_model_of_format_1_is_not_tested_on_near_copies_elsewhere(evaluate, tmp_path):
    digits = load_digits()
    for number, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder := tmp_path / "copies" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype(np.uint8)).save(folder / f"{number}.png")
    evaluate("--limit 60 --data", tmp_path / "copies", FORMAT_1 / "model")
    data = small_trainer().data
    seen = {*data.train.names, *data.val.names}
    assert not seen & {Path(name).stem for name in scored(tmp_path)}


def test_damaged_weights_are_refused(home, tmp_path):
    folder = shutil.copytree(home / "model", tmp_path / "model")
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match="is damaged"):
        study.load_model(folder)


def test_a_model_published_without_its_seen_images_is_someone_elses(evaluate, home, tmp_path):
    folder = shutil.copytree(home / "model", tmp_path / "model")
    (folder / "seen.npy").unlink()
    with pytest.raises(InputError, match="with --weights"):
        evaluate("--data new", folder)
    assert evaluate("test_vit --data new --weights", folder / "model.safetensors")["clean"] > 0.9
