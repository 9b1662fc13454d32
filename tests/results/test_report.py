"""The report of studies with made-up learning curves."""

import base64
import math
import random
import re

import pytest

from study.results.report.analysis import edge_notes, importances
from study.results.report.page import write_report
from study.store.folder import read_study
from study.store.opening import open_study
from study.store.trials import Trial
from study.training.inputs import Inputs
from tests.browser import NEEDS_CHROMIUM, open_report
from tests.helpers import command, curve, small_space

RANGES = {
    "train.gamma": {"low": 1e-6, "high": 1e-2, "log": True},
    "train.sigma": {"low": 0, "high": 0.1},
    "train.loss": {"choices": ["at", "trades"]},
}


def made_up_study(path, trials):
    """Only gamma matters, and the more the better. The last trial is still running."""
    space, chance = small_space(RANGES | {"name": "<script>alert(1)</script>"}), random.Random(0)
    path.mkdir(exist_ok=True)
    study = open_study(path, space, Inputs.gather(space))
    for number in range(trials):
        point = {"train.gamma": 10 ** chance.uniform(-6, -2), "train.sigma": chance.uniform(0, 0.1)}
        study.journal.begin(
            point | {"train.loss": chance.choice(["at", "trades"])}, space.ranges, 0
        )
        score = 0.9 + math.log10(point["train.gamma"]) / 10
        study.journal.add_epochs(number, curve([score / 2, score], chance.uniform(0.8, 1)))
        if number < trials - 1:
            state = chance.choice(["complete"] * 6 + ["pruned"] * 3 + ["failed"])
            study.journal.end(number, state, "<b>NaN</b>" if state == "failed" else None)
    return study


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
            assert "gamma" in page.inner_text(".note") and page.locator("#trials b").count() == 0
            page.click("#trials th button:text-is('trial')")
            assert page.inner_text("#trials tbody td") == "999"
            assert page.evaluate("document.body.scrollHeight") < 3000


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


def test_the_setting_that_matters_is_the_most_important(tmp_path):
    study = made_up_study(tmp_path, 40)
    shares = importances(study.space, study.journal.trials)
    assert max(shares, key=shares.get) == "gamma"


@pytest.mark.parametrize(
    ("options", "value", "words"),
    [
        ({"low": 1e-6, "high": 1e-2, "log": True}, 1.3e-6, "lower"),
        ({"low": 1e-6, "high": 1e-2, "log": True}, 1e-5, None),
        ({"low": 0.1, "high": 0.2}, 0.199, "higher"),
        ({"choices": [0.1, 0.3, 0.2]}, 0.3, "higher"),
        ({"choices": [0.1, 0.3, 0.2]}, 0.2, None),
        ({"choices": [0.1, 0.3]}, 0.3, None),
        ({"low": 0, "high": 1}, 0.0, None),
    ],
)
def test_a_best_value_at_an_edge_is_pointed_out(options, value, words):
    best = Trial(0, "complete", {"train.gamma": value}, 0, 0)
    notes = edge_notes(small_space({"train.gamma": options}), best)
    assert [words in note for note in notes] == ([True] if words else [])
