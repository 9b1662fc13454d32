"""`study.predict`, `study.classify`, and the script that does without `study`."""

import csv
import io
import runpy
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import study
from study import predict
from study.data.images import decode
from study.errors import InputError
from study.models.checked_view import CheckedView
from study.models.fast.view import FastView
from study.models.folder import read_card, save_model
from study.models.preprocessing import preprocessing
from study.training.inputs import Inputs
from tests.helpers import FORMAT_1, ROOT, command, read_csv, small_space

SCRIPT = ROOT / "docs/examples/serve_onnx.py"


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """Crops of real photographs, saved in the ways that cameras, scanners and editors do."""
    folder, photos = tmp_path_factory.mktemp("photographs"), load_sample_images().images
    generator = np.random.default_rng(0)
    for number in range(8):
        left, top, width, height = generator.integers((0, 0, 90, 90), (300, 150, 340, 270))
        image = Image.fromarray(photos[number % 2][top : top + height, left : left + width])
        exif = Image.Exif()
        exif[0x0112] = number + 1
        image.resize((4 * width, 4 * height)).save(folder / f"{number}-large.jpg", exif=exif)
        image.convert("L").save(folder / f"{number}-grey.jpg", exif=exif, progressive=True)
        image.convert("CMYK").save(folder / f"{number}-print.jpg")
        image.convert("P").save(folder / f"{number}-palette.gif", transparency=0)
        Image.fromarray(np.asarray(image)[..., 1] * np.uint16(16)).save(folder / f"{number}-12.png")
        image.putalpha(Image.radial_gradient("L").resize(image.size))
        image.save(folder / f"{number}-clear.png", compress_level=1)
    return sorted(map(str, folder.iterdir()))


@pytest.mark.parametrize("resize", ["whole", "center_crop"])
def test_the_script_reads_the_same_pixels(photographs, resize):
    read, how = runpy.run_path(str(SCRIPT))["read"], preprocessing(24, resize, 12)
    for path in photographs:
        assert np.array_equal(read(path, how), decode(path, 24, resize, 12) / np.float32(255)), path


def test_the_docs_show_the_script():
    assert textwrap.indent(SCRIPT.read_text(), "    ") in (ROOT / "docs/python.md").read_text()


@pytest.mark.integration
def test_the_script_and_the_command_give_the_same_labels(photographs, tmp_path):
    changes = {"model.image_size": 16, "model.input_size": 24, "data.resize": "center_crop"}
    space = small_space(changes | {"data.bit_depth": 12})
    inputs = Inputs.gather(space)
    model = inputs.new_model(space.base)
    with torch.no_grad():  # Centred, so that the photographs get many labels.
        pixels = np.stack([decode(path, 24, "center_crop", 12) for path in photographs])
        model.head.bias -= model(torch.tensor(pixels) / 255).mean(0)
    save_model(model, tmp_path / "model", space.base, inputs.data(space.base))
    study.export_onnx(tmp_path / "model", tmp_path / "model.onnx")
    barred = "import runpy, sys; sys.modules.update(study=None, torch=None); sys.argv.pop(0)\n"
    line = [sys.executable, "-c", barred + "runpy.run_path(sys.argv[0], run_name='__main__')"]
    served = subprocess.check_output(
        [*line, SCRIPT, tmp_path / "model.onnx", *photographs], text=True
    )
    rows = csv.DictReader(
        io.StringIO(command("predict", "model", *photographs, cwd=tmp_path).stdout)
    )
    answers = [[row["path"], row["label"]] for row in rows]
    assert [row.split("\t") for row in served.splitlines()] == answers
    assert len({label for _, label in answers}) > 3


def test_the_model_states_its_preprocessing(trained):
    reading = read_card(trained / "robust")["preprocessing"]
    assert reading.items() >= preprocessing(8, "whole", 8).items()
    assert "do not apply" in reading["mean_and_std"]


@pytest.fixture
def files(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in/deep").mkdir(parents=True)
    for name, source in {
        "in/a.PNG": "=dark",
        "in/deep/b\r=1.png": "mid",
        "=c.png": "pâle|",
    }.items():
        shutil.copy(trained / "images" / source / "0.png", name)
    (tmp_path / "in/cut.png").write_bytes((tmp_path / "=c.png").read_bytes()[:60])
    (tmp_path / "in/notes.txt").touch()
    (tmp_path / "in/deep/loop").symlink_to("..")
    return [str(trained / "robust"), "in", "gone.jpg", "=c.png"]


def test_a_bad_file_costs_no_other_row(files, tmp_path, capsys):
    predict.main([*files, "--output", "out.csv"])
    rows, said = read_csv(tmp_path / "out.csv"), capsys.readouterr()
    paths = ["in/a.PNG", "in/cut.png", "in/deep/b\\r=1.png", "gone.jpg", "'=c.png"]
    assert [row["path"] for row in rows] == paths
    assert (
        [bool(row["error"]) for row in rows]
        == [not row["label"] for row in rows]
        == [0, 1, 0, 1, 0]
    )
    model = study.load_model(files[0])
    for row, path in ((rows[0], "in/a.PNG"), (rows[4], "=c.png")):
        shares = model(torch.tensor(decode(path, 8))[None] / 255).softmax(1)[0].tolist()
        found = {row[f"label{n}"]: float(row[f"probability{n}"]) for n in ("", "_2", "_3")}
        assert found == pytest.approx(
            dict(zip(["'=dark", "mid", "pâle|"], shares, strict=True)), abs=1e-5
        )
        assert list(found.values()) == sorted(found.values(), reverse=True)
    assert not said.out and "2 of 5 files" in said.err and "notes.txt" in said.err
    predict.main(files)
    assert capsys.readouterr().out == (tmp_path / "out.csv").read_text()


def test_only_earlier_predictions_are_replaced(files, tmp_path):
    for top in ("9", "1"):
        predict.main([*files, "--output", "out.csv", "--top", top])
    before = (tmp_path / "out.csv").read_text()
    assert before.startswith("path,label,probability,error\n")
    with pytest.raises(InputError, match="No image can be read"):
        predict.main([files[0], "gone.jpg", "--output", "out.csv"])
    assert (tmp_path / "out.csv").read_text() == before
    (tmp_path / "out.csv").write_text("path,label\n")
    with pytest.raises(InputError, match="did not write"):
        predict.main([*files, "--output", "out.csv"])


def test_classify_takes_folders_images_and_a_study(files, photographs):
    with pytest.raises(ValueError, match=r"cut\.png"):
        study.classify(files[0], "in")
    assert study.classify(files[0], "in", errors="report").error.notna().tolist() == [0, 1, 0]
    paths = [path for path in photographs if "clear" in path or "12" in path]
    by_path = study.classify(FORMAT_1 / "finished", paths)
    assert list(by_path) == ["path", "label", "probability"]
    assert by_path.equals(study.classify(FORMAT_1 / "finished/best", map(Image.open, paths)))
    assert study.classify(files[0], []).empty


def test_close_calls_are_settled_in_float32(vit):
    images = torch.rand(96, 3, 16, 16)
    with torch.no_grad():
        vit.head.bias -= vit(images).mean(0)
        # Points on the border between two images' answers, where rounding decides.
        near, far = images[32:64].clone(), images[64:].clone()
        for _ in range(12):
            middle = (near + far) / 2
            same = vit(middle).argmax(1) == vit(near).argmax(1)
            near[same], far[~same] = middle[same], middle[~same]
        checked, exact = CheckedView(vit), vit(near).argmax(1)
        checked.view = FastView(vit, images[:1], torch.bfloat16)
        assert (checked.view(near).argmax(1) != exact).any()
        assert torch.equal(checked(images[:32]).argmax(1), vit(images[:32]).argmax(1))
        assert checked.measured < 32
        assert torch.equal(checked(near).argmax(1), exact)
