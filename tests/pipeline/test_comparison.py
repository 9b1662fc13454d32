"""A real study with arms, run from Python on a CSV of awkward classes, and all that shows it."""

import json
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import psutil
import pytest
import torch

import study
from study.data.images import decode
from tests.browser import NEEDS_CHROMIUM, new_page, open_report
from tests.helpers import (
    ROOT,
    command,
    environment,
    load_splits,
    read_csv,
    read_json,
    write_images,
    write_space,
)
from tests.processes import answers, assert_mirrored, free_port, kill_tree, rows, wait_until

pytestmark = pytest.mark.integration
CLASSES = {"a": "<img src=x onerror=alert(1)>", "b": "=1+1", "c": "$猫_{"}
SPACE = {
    "arms": {"base": {}, "../TrH": {"train": {"sigma": {"low": 0.01, "high": 0.05}}}},
    "seeds": [5, 6],
    "train.epochs": 8,
    # With the default recipe, no test image is broken, and the report has no examples to show.
    "train.optimizer": "adam",
    "train.schedule": "cosine",
    "train.linear_probe": False,
    "train.learning_rate_warmup": 0.2,
    "train.gamma": {"low": 1e-6, "high": 1e-4, "log": True},
    "evaluate.epsilon": 0.1,
    "evaluate.ordinary": True,
    "evaluate.layer_trh": 2,
    "search.finalists": 1,
    "search.prune": False,
}


def python(script, *arguments, cwd):
    line = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(line, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def cwd(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("arms")
    write_images(cwd / "images", dict.fromkeys(CLASSES, 60))
    lines = [
        f"images/{name}/{n}.png,{label}\n" for name, label in CLASSES.items() for n in range(60)
    ]
    (cwd / "labels.csv").write_text("path,label\n" + "".join(lines), "utf-8")
    write_space(cwd, SPACE)
    run = "study.run_study('space.yaml', 'labels.csv', {'search.trials': 2}, output='out')"
    output = python(f"import study; print({run}['folder'])", cwd=cwd)
    assert output.endswith(f"{cwd / 'out'}\n") and "An ordinary model has" in output
    (cwd / "output.txt").write_text(output, "utf-8")
    return cwd


def test_each_arms_winner_is_retrained_on_fresh_seeds_and_paired(cwd):
    table, trials = read_csv(cwd / "out/comparison.csv"), rows(cwd / "out")
    assert [trial["arm"] for trial in trials] == ["base", "../TrH"] * 2
    robust = []
    for row, folder in zip(table, sorted(cwd.glob("out/comparison/*")), strict=True):
        own = [float(trial["val_robust"]) for trial in trials if trial["arm"] == row["arm"]]
        assert float(trials[int(row["trial"])]["val_robust"]) == max(own)
        cards = [read_json(folder / f"seed-{seed}/model.json")["settings"] for seed in (5, 6)]
        assert [(c["seed"], c["train"]["sigma"]) for c in cards] == [
            (seed, float(row["sigma"])) for seed in (5, 6)
        ]
        results = [read_json(path) for path in folder.glob("*/evaluation.json")]
        assert len({result["weights_sha256"] for result in results}) == 2
        robust.append(np.mean([result["robust"] for result in results]))
        assert float(row["robust_low"]) < float(row["robust"]) == pytest.approx(robust[-1])
        assert float(row["seconds"]) > 0 < float(row["peak_mib"])
    assert float(table[1]["robust_difference"]) == pytest.approx(robust[1] - robust[0])
    assert "AutoAttack" not in (cwd / "out/comparison.tex").read_text()


def test_the_ordinary_model_is_no_trial_and_sets_the_cost(cwd):
    summary, card = read_json(cwd / "out/summary.json"), read_json(cwd / "out/ordinary/model.json")
    assert card["settings"]["train"]["epsilon"] == card["settings"]["train"]["sigma"] == 0
    assert card["data"] == summary["data"] and summary["trials"]["complete"] == 4
    test, model = load_splits(cwd / "labels.csv").test, study.load_model(cwd / "out/ordinary")
    test = test.select(np.flatnonzero(np.isin(test.names, _tested(cwd))))
    clean = (model(torch.tensor(test.pixels) / 255).argmax(1).numpy() == test.labels).mean()
    given_up = clean - summary["best"]["evaluation"]["clean"]
    assert summary["ordinary"]["clean_given_up"] == pytest.approx(given_up)


def _tested(cwd):
    return [row["image"] for row in read_csv(cwd / "out/evaluation/images.csv")]


def test_running_it_again_trains_nothing(cwd):
    before = (cwd / "out/summary.json").read_bytes()
    arguments = ("--space", "space.yaml", "--data", "labels.csv", "--set", "search.trials=2")
    assert "Device" not in command("run", *arguments, "--output", "out", cwd=cwd).stdout
    assert (cwd / "out/summary.json").read_bytes() == before
    assert not list(cwd.glob("out/checkpoints/*/retraining-*"))


def test_trials_and_predictions_as_data_frames(cwd):
    trials = study.load_trials(cwd / "out")
    assert list(trials) == list(rows(cwd / "out")[0])
    assert trials.val_robust.tolist() == [float(row["val_robust"]) for row in rows(cwd / "out")]
    tested = read_csv(cwd / "out/evaluation/images.csv")
    found = study.classify(cwd / "out/best", [cwd / row["image"] for row in tested])
    assert found.label.tolist() == [row["clean"].removeprefix("'") for row in tested]
    with pytest.raises(ValueError, match=r"labels\.csv"):
        study.classify(cwd / "out/best", cwd / "labels.csv")


def test_the_winner_ships_as_onnx_and_as_an_mlflow_model(cwd):
    images = np.stack([decode(f"{cwd}/images/{name}/0.png", 8) for name in "abcab" * 2]) / 255
    np.save(cwd / "images.npy", images := images.astype(np.float32))
    expected = study.load_model(cwd / "out/best")(torch.tensor(images)).detach().numpy()

    command("export", "out/best", "--output", "winner.onnx", cwd=cwd)
    session = onnxruntime.InferenceSession(cwd / "winner.onnx")
    assert session.run(["logits"], {"images": images})[0] == pytest.approx(expected, abs=1e-4)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == sorted(CLASSES.values())

    winner = assert_mirrored(cwd / "out", f"sqlite:///{cwd}/mlflow.db")
    (logged,) = cwd.glob("mlruns/**/seen.npy")
    assert np.load(cwd / "out/best/seen.npy")["sketch"].any() > np.load(logged)["sketch"].any()
    script = (
        "import sys, mlflow, numpy; model = mlflow.pyfunc.load_model(sys.argv[1]);"
        "numpy.save('logits.npy', model.predict(numpy.load('images.npy')));"
        "print(model.metadata.signature.inputs, sys.modules['study'].__file__)"
    )
    output = python(script, winner.model_uri, cwd=cwd)
    assert "(-1, 3, 8, 8)" in output and str(ROOT / "study") not in output
    assert np.load(cwd / "logits.npy") == pytest.approx(expected, abs=1e-5)


@NEEDS_CHROMIUM
def test_the_report_opens_with_the_answer_and_keeps_images_private(cwd):
    result = read_json(cwd / "out/summary.json")["best"]["evaluation"]
    with open_report(cwd / "out/report.html") as page:
        assert page.inner_text(".card strong") == f"{result['robust']:.1%}"
        shown = page.locator("#classes tbody td:first-child").all_inner_texts()
        assert sorted(shown) == sorted(CLASSES.values())
        assert {"Comparison", "Each layer's TrH"} < set(page.locator("h2").all_inner_texts())
        assert "image/png" not in page.content() and str(cwd) not in page.content()
    assert result["robust"] < result["clean"]
    command("report", "out", "--show-images", cwd=cwd)
    assert "image/png" in (cwd / "out/report.html").read_text("utf-8")


@NEEDS_CHROMIUM
def test_mlflows_ui_leads_to_a_trials_curves(cwd):
    port, link = (
        free_port(),
        re.search(r"open (http\S+)", (cwd / "output.txt").read_text("utf-8"))[1],
    )
    line = [sys.executable, "-m", "mlflow", "ui", "--workers=1", f"--port={port}"]
    env = environment({"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    server = psutil.Popen(line, cwd=cwd, env=env)
    try:
        wait_until(lambda: answers("127.0.0.1", port))
        with new_page() as page:
            page.goto(link.replace(":5000", f":{port}"))
            page.get_by_role("columnheader", name="best_val_robust").first.wait_for()
            page.get_by_role("radiogroup").locator("label").nth(1).click()
            page.locator(".parcoords .dimension", has_text="gamma").wait_for()
            page.get_by_role("link", name="trial 2 base").click()
            page.get_by_role("tab", name="Model metrics").click()
            page.get_by_placeholder("Search metric charts").fill("robust_loss")
            curve = page.locator(".js-plotly-plot .scatterlayer path.js-line").first
            assert curve.get_attribute("d").count("L") > 2
    finally:
        kill_tree(server)


def test_the_example_loop_lowers_the_trace(tmp_path):
    output = python((ROOT / "docs/examples/own_training_loop.py").read_text(), cwd=tmp_path)
    (plain, _), (penalised, accuracy) = re.findall(r"TrH (\S+), clean accuracy (\S+)", output)
    assert float(penalised) < 0.7 * float(plain) and float(accuracy) > 0.6
