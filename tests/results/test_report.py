"""The report of studies with made-up learning curves."""

import base64
import html
import io
import json
import math
import random
import re
import shutil
import unicodedata

import pytest
from pypdf import PdfReader

from study.errors import InputError
from study.results.mlflow.trial import trial_params
from study.results.report.analysis import importances
from study.results.report.model_page import write_model_report
from study.results.report.page import write_report
from study.results.report.plots import robustness_curves
from study.results.standings import show_trial
from study.store.folder import read_study
from study.store.opening import open_study
from study.training.inputs import Inputs
from tests.browser import NEEDS_CHROMIUM, open_report
from tests.helpers import FORMAT_1, command, curve, read_json, small_space
from tests.results.studies import finished_study, longer_study, rewrite_summary, with_fast

RANGES = {
    "train.gamma": {"low": 1e-6, "high": 1e-2, "log": True},
    "train.sigma": {"low": 0, "high": 0.1},
    "train.loss": {"choices": ["at", "trades"]},
}


MORE_SETTINGS = (
    *("learning_rate", "learning_rate_warmup", "epsilon_warmup", "label_smoothing", "weight_decay"),
    *("momentum", "mixup", "cutmix", "swa", "awp"),
)


def made_up_study(path, trials, more=()):
    """Only gamma matters, and the more the better. The last trial is still running."""
    more = {f"train.{name}": {"low": 0.001, "high": 0.1} for name in more}
    space, chance = (
        small_space(RANGES | more | {"name": "<script>alert(1)</script>"}),
        random.Random(0),
    )
    path.mkdir(exist_ok=True)
    study = open_study(path, space, Inputs.gather(space))
    for number in range(trials):
        point = {"train.gamma": 10 ** chance.uniform(-6, -2), "train.sigma": chance.uniform(0, 0.1)}
        point |= {key: chance.uniform(0.001, 0.1) for key in more}
        study.journal.begin(
            point | {"train.loss": chance.choice(["at", "trades"])}, space.ranges, 0
        )
        score = 0.9 + math.log10(point["train.gamma"]) / 10
        study.journal.add_epochs(number, curve([score / 2, score], chance.uniform(0.8, 1)))
        if number < trials - 1:
            state = chance.choice(["complete"] * 6 + ["pruned"] * 3 + ["failed"])
            study.journal.end(number, state, "<b>NaN</b>" if state == "failed" else None)
    return study


@pytest.mark.integration
@NEEDS_CHROMIUM
@pytest.mark.parametrize("trials", [0, 1, 1000])
def test_it_is_usable_at_any_size(tmp_path, trials):
    made_up_study(tmp_path, trials)
    with open_report(write_report(read_study(tmp_path))) as page:
        assert page.inner_text("h1") == "<script>alert(1)</script>"
        assert page.locator("#trials tbody tr").count() == trials
        assert ("No winner" if trials else "No trial") in page.inner_text("body")
        assert "AutoAttack" not in page.inner_text("body")
        if trials > 1:
            assert "gamma" in page.inner_text("#next") and page.locator("#remarks b").count() == 0
            page.click("#trials th button:text-is('trial')")
            assert page.inner_text("#trials tbody td") == "999"
            assert page.evaluate("document.body.scrollHeight") < 4000


@pytest.mark.integration
def test_the_command_leaves_a_running_study_alone(tmp_path):
    made_up_study(tmp_path / "study", 8)
    with (journal := tmp_path / "study/trials.journal").open("ab") as file:
        file.write(b'{"op_code":8,"half a line')
    before = journal.read_bytes()
    command("report", "study", cwd=tmp_path)
    assert journal.read_bytes() == before
    images = re.findall(r"svg\+xml;base64,([^\"]+)", (tmp_path / "study/report.html").read_text())
    assert sum(b">gamma<" in base64.b64decode(image) for image in images) == 2
    assert "Did you mean study" in command("report", ".", cwd=tmp_path, status=2).stderr


def missing_in_print(page, rows):
    """The rows whose cells are not all on A4 paper, in order. A cell may wrap."""
    pdf = PdfReader(
        io.BytesIO(page.pdf(format="A4", margin=dict.fromkeys(("left", "right"), "1cm")))
    )
    printed = "".join("".join(sheet.extract_text().split()) for sheet in pdf.pages)
    printed = unicodedata.normalize("NFKC", printed)  # Ligatures
    return [row for row in rows if "".join("".join(row).split()) not in printed]


@pytest.mark.integration
@NEEDS_CHROMIUM
def test_it_prints_whole_and_shows_scores_on_a_phone(tmp_path):
    made_up_study(tmp_path / "long", 60, MORE_SETTINGS)
    rewrite_summary(longer_study(tmp_path, 16), with_fast)
    for name, rows, columns in (("long", 1 + 60, 22), ("finished", 1 + 16 + 1 + 10, 11)):
        with open_report(write_report(read_study(tmp_path / name))) as page:
            on_screen = page.locator("#trials tr, #classes tr").evaluate_all(
                "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
            )
            assert len(on_screen) == rows and len(on_screen[0]) == columns
            assert missing_in_print(page, on_screen) == []
            page.set_viewport_size({"width": 390, "height": 800})
            robust = page.locator("#trials th", has_text="robust").bounding_box()
            assert robust["x"] + robust["width"] < 390


def test_a_model_gets_the_same_report_with_its_curves(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "model", tmp_path / "model")
    page = write_model_report(folder).read_text("utf-8")
    assert "AutoAttack accuracy</div><strong>60.0%" in page and "4 patches of 4×4" in page
    assert page.count('class="plot"') == 3 and "--from model --output model-8-epochs" in page
    assert str(tmp_path) not in page and "trial" not in page.partition("<body>")[2]
    (folder / "evaluation.json").unlink()
    page = write_model_report(folder).read_text("utf-8")
    assert "Do not publish" in page and "python -m study.evaluate model" in page
    (folder / "model.json").write_text(json.dumps(read_json(folder / "model.json") | {"data": {}}))
    with pytest.raises(InputError, match="incomplete"):
        write_model_report(folder)


def test_a_final_trial_and_a_pruned_one_explain_themselves(tmp_path, capsys):
    study = made_up_study(tmp_path, 1)
    journal, point = study.journal, study.journal.trials[0].point
    journal.note_pruning(0, {"epoch": 2, "score": 0.2, "bar": 0.3, "bar_is": "the median"})
    journal.end(0, "pruned")
    journal.begin(point, study.space.ranges, 0, "", 4, repeats=0)
    journal.add_epochs(1, curve([0.1, 0.2, 0.3, 0.4]))
    journal.end(1, "complete")
    for trial in journal.trials:
        show_trial(trial, study.space)
    for view in (capsys.readouterr().out, html.unescape(write_report(study).read_text("utf-8"))):
        assert "20.0%, was below 30.0%, the median" in view
        assert "Final training of trial 0's settings, for 4 epochs" in view
    assert trial_params(journal.trials[1], study.space)["train.epochs"] == 4


def test_each_models_curve_has_its_name():
    result = {"clean": 0.9, "constant": 0.1, "curve": [{"epsilon": 0.1, "robust": 0.5}]}
    svg = robustness_curves(dict.fromkeys(["_a", "$b$", "猫<"], result)).content.decode()
    assert all(f">{name}</text>" in svg for name in ("_a", "$b$", "猫&lt;"))


def test_only_its_own_report_is_replaced(tmp_path):
    study = made_up_study(tmp_path, 0)
    write_report(study)
    path = write_report(study)
    path.write_text("<!doctype html><title>My robustness study</title>")
    with pytest.raises(InputError, match=r"report\.html"):
        write_report(study)
    assert "My robustness" in path.read_text()
    # As the first release began its reports.
    path.write_text(
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<title>a: robustness study</title>\n<link rel="icon" href="data:,">\n<style>'
    )
    assert "No trial" in write_report(study).read_text("utf-8")


@pytest.mark.parametrize("lines", [0, 3, 20])
def test_a_summary_of_trials_that_the_journal_lacks_is_left_out(tmp_path, lines):
    journal = finished_study(tmp_path) / "trials.journal"
    kept = journal.read_bytes().splitlines(keepends=True)[:lines]
    journal.write_bytes(b"".join(kept))
    page = write_report(read_study(journal.parent)).read_text("utf-8")
    assert "trials.journal lacks" in page and "Robust accuracy</div>" not in page


def test_another_studys_trial_does_not_pass_for_the_winner(tmp_path):
    study = made_up_study(tmp_path / "other", 4)
    (study.path / "summary.json").write_bytes(
        (finished_study(tmp_path) / "summary.json").read_bytes()
    )
    assert "trials.journal lacks" in write_report(study).read_text("utf-8")


@pytest.mark.parametrize(
    "lost", ["best", "best.evaluation.by_class", "best.evaluation.curve", "ordinary.clean", None]
)
def test_an_incomplete_summary_is_left_out(tmp_path, lost):
    path = finished_study(tmp_path) / "summary.json"
    summary = part = read_json(path)
    if lost:
        *parents, last = lost.split(".")
        for key in parents:
            part = part[key]
        del part[last]
    path.write_text(json.dumps(summary)[: None if lost else 200])
    page = write_report(read_study(path.parent)).read_text("utf-8")
    assert "leaves out its winner" in page and 'id="trials"' in page
    assert str(tmp_path) not in page


def test_the_setting_that_matters_is_the_most_important(tmp_path):
    study = made_up_study(tmp_path, 40)
    shares = importances(study.space, study.journal.trials)
    assert max(shares, key=shares.get) == "gamma"
