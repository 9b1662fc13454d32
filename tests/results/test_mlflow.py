"""The mirror of the stored study, in real MLflow on SQLite."""

import contextlib
import hashlib
import json
import math
import multiprocessing
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from study.models.folder import load_model, weights_hash
from study.results.mlflow.database import create_if_missing, sqlite_uri
from study.results.mlflow.sync import Mirror
from study.robust.scores import NO_BETTER
from study.store.folder import read_study
from tests.browser import NEEDS_CHROMIUM, new_page
from tests.processes import answers, assert_mirrored, free_port, kill_tree, wait_until
from tests.results.studies import (
    amend_summary,
    below_constant,
    finished_study,
    longer_study,
    rewrite_summary,
    with_fast,
)


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    create_if_missing(sqlite_uri(path := tmp_path_factory.mktemp("mlflow") / "mlflow.db"))
    return path


@pytest.fixture
def folder(tmp_path, monkeypatch, empty_database):
    """A finished study in the working folder, beside a database that is made already."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(empty_database, tmp_path)
    return finished_study(tmp_path)


def mirrored(folder):
    """What the mirror says."""
    said, study = [], read_study(folder)
    (folder / "report.html").touch()
    with Mirror(study, said.append) as mirror:
        mirror.update(study.summary())
    return "\n".join([*said, mirror.farewell()])


def client():
    return MlflowClient(sqlite_uri(Path("mlflow.db")))


def parent_run():
    (run,) = client().search_runs(["1"], "attributes.run_name = 'stored'")
    return run


def test_the_parent_run_has_the_judged_result_and_no_stale_score(folder):
    original = (folder / "summary.json").read_bytes()
    rewrite_summary(folder, with_fast)
    mirrored(folder)
    data = parent_run().data
    scores = [data.metrics[f"test_{key}"] for key in ("robust", "autoattack", "constant")]
    assert scores == [0.45, 0.5, 0.1] and data.metrics["robust_gained"] > 0
    assert (data.tags["test_attacks"], data.tags["test_image_shape"]) == (
        "AutoAttack + fast",
        "3x8x8",
    )

    (folder / "summary.json").write_bytes(original)
    rewrite_summary(folder, below_constant)
    mirrored(folder)
    mirrored(folder)
    data = parent_run().data
    assert data.tags["mlflow.note.content"].startswith(f"Warning: {NO_BETTER}")
    assert (data.metrics["test_constant"], data.tags["results"]) == (0.29, "2")
    assert math.isnan(data.metrics["robust_gained"]) and math.isnan(data.metrics["test_autoattack"])


def trial_runs():
    """By rank."""
    query = "tags.trial != ''"
    return [run.data for run in client().search_runs(["1"], query, order_by=["metrics.rank"])]


def test_the_mark_follows_the_winner(folder):
    amend_summary(folder, unconfirmed=True)
    mirrored(folder)
    first, _ = trial_runs()
    assert first.tags["mlflow.runName"] == "trial 0 (unconfirmed winner)"
    assert first.tags["mlflow.note.content"].startswith("Warning: Not yet confirmed")
    assert first.metrics["gamma"] == 4.04e-5
    assert 10 ** first.metrics["log10_gamma"] == pytest.approx(float(first.params["gamma"]))
    (model,) = client().search_logged_models(["1"])
    assert model.params["gamma"] == first.params["gamma"]
    assert {each.key: each.value for each in model.metrics}["test_robust"] == 0.5

    client().set_experiment_tag("1", "mlflow.note.content", "My notes")
    best = read_study(folder).summary()["best"] | {"trial": 1}
    amend_summary(folder, unconfirmed=False, best=best, earlier_winners=[0])
    assert mirrored(folder).startswith("MLflow UI")
    winner, former = trial_runs()
    assert winner.tags["mlflow.runName"] == "trial 1 (winner)"
    interval = [winner.metrics[f"test_robust_{end}"] for end in ("low", "high")]
    assert interval == best["evaluation"]["robust_interval"]
    assert former.tags["role"] == "earlier winner" and math.isnan(former.metrics["test_robust"])
    assert "used 2 times" in parent_run().data.tags["test_warnings"]
    assert len(client().get_metric_history(parent_run().info.run_id, "test_robust")) == 2
    assert client().get_experiment("1").tags["mlflow.note.content"] == "My notes"


@pytest.mark.integration
@NEEDS_CHROMIUM
def test_the_ui_leads_to_the_winner_a_pruning_reason_and_the_download(tmp_path, empty_database):
    shutil.copy(empty_database, tmp_path)
    with contextlib.chdir(tmp_path):
        link = re.search(r"open (http\S+)", mirrored(folder := longer_study(tmp_path, 6)))[1]
        tags = parent_run().data.tags
    port, env = free_port(), os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    line = [sys.executable, "-m", "mlflow", "ui", "--workers=1", f"--port={port}"]
    server = psutil.Popen(line, cwd=tmp_path, env=env)
    try:
        wait_until(lambda: answers("127.0.0.1", port))
        with new_page() as page:
            page.set_viewport_size({"width": 1900, "height": 900})
            page.goto(link.replace(":5000", f":{port}"))
            top = page.locator('.ag-row[row-index="0"]')
            top.get_by_role("link", name="trial 0 (winner)").wait_for()
            for column, text in (("test_robust", "0.5"), ("gamma", "0.0000404")):
                assert top.locator(f'[col-id="metrics.`{column}`"]').inner_text() == text
            page.get_by_text("50.0% robust accuracy on test (95% interval 29.9%").wait_for()
            with page.expect_download() as download:
                page.get_by_role("link", name="Download winner.zip").click()
            download.value.save_as(tmp_path / "winner.zip")
            page.get_by_role("radiogroup").locator("label").nth(1).click()
            page.locator(".parcoords .dimension", has_text="log10_gamma").wait_for()
            page.get_by_role("link", name="trial 3 (pruned)").click()
            page.get_by_text("after epoch 2: its best score, 20.5%, was below 44.0%").wait_for()
    finally:
        kill_tree(server)
    shutil.unpack_archive(tmp_path / "winner.zip", tmp_path)
    for tag, name in (("winner_zip", "winner.zip"), ("weights_file", "winner/model.safetensors")):
        assert tags[f"{tag}_sha256"] == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
    assert weights_hash(load_model(tmp_path / "winner")) == weights_hash(
        load_model(folder / "best")
    )


def test_a_deleted_experiment_is_named_and_can_be_restored(folder):
    study = read_study(folder)
    with Mirror(study, print) as mirror:
        wait_until(lambda: client().search_runs(["1"], "attributes.status = 'RUNNING'"))
        client().delete_experiment("1")
        mirror.update(study.summary())
    for words in (mirror.farewell(), mirrored(folder)):
        assert "restore --experiment-id 1" in words and "rename" in words
        assert "catch up later" not in words
    client().restore_experiment("1")
    assert mirrored(folder).startswith("MLflow UI")
    assert_mirrored(folder, client().tracking_uri)


def test_a_model_or_file_that_cannot_be_logged_costs_only_itself(folder, caplog):
    (folder / "best/model.safetensors").rename(folder / "weights")
    (folder / "comparison.csv").mkdir()
    (folder / "comparison.csv/broken").symlink_to("nowhere")
    words = mirrored(folder)
    assert "could not log comparison.csv, the model" in words and "mlflow ui" in words
    assert "could not log the model" in caplog.text and "winner.py" in caplog.text
    run = parent_run()
    assert (run.info.status, run.data.metrics["test_robust"]) == ("FINISHED", 0.5)
    assert "summary.json" in [file.path for file in client().list_artifacts(run.info.run_id)]

    (folder / "weights").rename(folder / "best/model.safetensors")
    shutil.rmtree(folder / "comparison.csv")
    assert mirrored(folder).startswith("MLflow UI")
    assert_mirrored(folder, client().tracking_uri)


def test_an_unwritable_artifact_store_leaves_the_scores(folder):
    Path("mlruns").touch()
    assert "could not log settings.json" in mirrored(folder)
    assert (parent_run().info.status, parent_run().data.metrics["test_clean"]) == ("FINISHED", 0.75)


def test_a_password_is_neither_said_nor_logged(folder, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    words = mirrored(folder)
    assert "is behind" in words and "could not be updated" in caplog.text
    assert "hunter2" not in words + caplog.text


@pytest.mark.integration
def test_the_database_survives_a_kill_and_two_studies_making_it(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    uri, fork = sqlite_uri(tmp_path / "mlflow.db"), multiprocessing.get_context("fork")

    def start_a_study(name):
        create_if_missing(uri)
        MlflowClient(uri).create_experiment(name)

    killed, *both = (fork.Process(target=start_a_study, args=[name]) for name in "kab")
    killed.start()
    while killed.is_alive() and not any(
        f.stat().st_size > 50_000 for f in tmp_path.rglob("mlflow.db")
    ):
        killed.join(0.01)
    killed.kill()
    killed.join()
    assert killed.exitcode < 0
    for study in both:
        study.start()
    for study in both:
        study.join()
    assert {each.name for each in MlflowClient(uri).search_experiments()} == {"Default", "a", "b"}
    assert {path.name for path in tmp_path.iterdir()} == {"mlflow.db", "scratch"}


@pytest.mark.integration
def test_everything_stays_in_a_working_folder_with_an_odd_name(tmp_path, monkeypatch):
    (cwd := tmp_path / "why? 50%25 off #1").mkdir()
    monkeypatch.chdir(cwd)
    words = mirrored(folder := finished_study(cwd))
    assert_mirrored(folder, client().tracking_uri)
    assert list(tmp_path.iterdir()) == [cwd] and list(cwd.glob("mlruns/**/model.safetensors"))

    port, line = free_port(), shlex.split(re.search("`(.*)`", words)[1])
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = psutil.Popen([*line, "--workers=1", f"--port={port}"], env=env)
    address = f"http://127.0.0.1:{port}/get-artifact?path=summary.json&run_uuid="

    def download():
        try:
            with urllib.request.urlopen(address + parent_run().info.run_id) as reply:
                return reply.read()
        except OSError as error:
            assert not hasattr(error, "code"), error

    try:
        wait_until(download)
        assert download() == (folder / "summary.json").read_bytes()
    finally:
        kill_tree(server)


def installed_with(requirements):
    """The distributions that pip would install for these."""
    found, waiting = set(), [Requirement(line) for line in requirements]
    while waiting:
        requirement = waiting.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in found:
                found.add(key)
                needs = map(Requirement, metadata.requires(requirement.name) or [])
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return {name for name, _ in found}


@pytest.mark.integration
def test_the_model_loads_with_its_requirements_alone_and_holds_no_images(folder):
    shutil.copy(folder / "evaluation/examples.png", folder / "best")
    mirrored(folder)
    (model,) = (path.parent for path in Path("mlruns").rglob("MLmodel"))
    assert {path.name for path in (model / "data/best").iterdir()} == {
        "model.json",
        "model.safetensors",
        "seen.npy",
    }
    assert "loader_module: study.results.mlflow_model\n" in (model / "MLmodel").read_text()
    present = installed_with((model / "requirements.txt").read_text().split())
    absent = [
        module
        for module, owners in metadata.packages_distributions().items()
        if not present & set(map(canonicalize_name, owners)) and module != "study"
    ]
    assert {"ray", "optuna"} <= set(absent)
    script = (
        "import json, sys; sys.modules |= dict.fromkeys(json.loads(sys.argv[2]));"
        "import mlflow, numpy; model = mlflow.pyfunc.load_model(sys.argv[1]);"
        "print(model.predict(numpy.zeros((2, 3, 8, 8), 'float32')).shape, sys.modules['study'])"
    )
    line = [sys.executable, "-c", script, model, json.dumps(absent)]
    done = subprocess.run(line, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)
    assert "(2, 10)" in done.stdout and "mlruns" in done.stdout, done.stderr
