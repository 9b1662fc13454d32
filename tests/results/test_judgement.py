"""Whether a result means anything, and how the terminal and the report say so."""

import json

import numpy as np
import pytest

from study.results.evaluation_files import evaluation_lines
from study.results.judgement import differences, judged, judged_summary
from study.results.report.page import write_report
from study.results.standings import show_early_result, show_result
from study.results.wording import beside_constant
from study.robust.scores import NO_BETTER, class_mean, constant_warning
from study.store.folder import read_study
from tests.helpers import read_json
from tests.results.studies import (
    amend_summary,
    below_constant,
    finished_study,
    rewrite_summary,
    scores,
    with_fast,
)

PLAIN = {"method": "Fast attack", "after_attack": {}, "warnings": []}


@pytest.mark.parametrize(
    ("clean", "robust", "start"),
    [
        (0.2, 0.1, f"{NO_BETTER}:"),
        (0.4, 0.4, f"{NO_BETTER}:"),
        (0.9, 0.3, f"{NO_BETTER} under attack"),
        (0.9, 0.45, f"{NO_BETTER}, as far as these images can show"),
    ],
)
def test_a_result_that_does_not_beat_the_constant_answer_says_so_first(clean, robust, start):
    result = judged(PLAIN | scores(clean, robust, [40, 30, 30]) | {"warnings": ["Another."]})
    assert result["constant"] == 0.4
    assert result["warnings"][0].startswith(start) and result["warnings"][1:] == ["Another."]
    assert judged(result) == result


def test_a_result_that_beats_it_has_no_warning():
    assert constant_warning(scores(0.9, 0.6, [40, 30, 30]) | {"constant": 0.4}) is None
    assert "25.0%" in beside_constant(0.9, 0.6, 0.25) and NO_BETTER not in beside_constant(
        0.9, 0.6, 0.25
    )


@pytest.mark.parametrize("classes", [3, 7, 10, 49])
def test_the_constant_answer_does_not_beat_itself_on_validation(classes):
    labels = np.arange(classes).repeat(3)
    score = class_mean(labels == 1, labels)
    assert beside_constant(score, score, 1 / classes).startswith(NO_BETTER)


@pytest.mark.parametrize(
    ("validation", "sizes", "words"),
    [
        ({"val_clean": 0.95}, [100] * 4, "70.0% against 95.0% clean"),
        ({"val_clean": 0.7, "val_apgd": 0.7}, [100] * 4, "50.0% against 70.0% robust"),
        ({"val_clean": 0.7, "val_robust": 0.7}, [100] * 4, None),  # Under a weaker attack
        ({"val_clean": 0.85}, [5] * 4, None),
        ({"val_clean": 0.85}, [396, 2, 2], None),  # Two images decide a third of the mean.
        ({"val_clean": 0.73}, [50_000] * 4, None),  # Beyond noise, but not far
    ],
)
def test_test_far_below_validation(validation, sizes, words):
    warnings = judged(PLAIN | scores(0.7, 0.5, sizes), validation, sum(sizes))["warnings"]
    assert [words in text for text in warnings if "validation" in text] == [True] * bool(words)


def test_classes_that_are_tiny_or_never_right_are_named():
    result = PLAIN | scores(0.5, 0.4, [34, 7, 2]) | {"curve": [], "adaptations": []}
    result["by_class"]["hat"] = {"images": 2, "clean": 0.0, "robust": 0.0}
    result |= {"clean_class_mean": 0.2, "norm": "linf", "epsilon": 0.1}
    text = "\n".join(evaluation_lines(judged(result, {"val_clean": 0.95}, 45)))
    assert "only 2 test images" in text and "another kind" not in text
    assert "even without an attack: hat" in text


def test_chance_alone_seldom_puts_test_far_below_validation():
    generator, sizes, alarms = np.random.default_rng(0), np.array([40, 12, 5]), 0
    for _ in range(2000):
        val, test = (generator.binomial(sizes, 0.7, (2, 3)) / sizes).mean(1)
        result = judged(PLAIN | scores(test, 0, sizes.tolist()), {"val_clean": val}, sizes.sum())
        alarms += any("validation" in text for text in result["warnings"])
    assert 0 < alarms <= 80


def views(tmp_path, capsys, change):
    """The terminal from the winner's line on, and the report's text without its plots."""
    summary = rewrite_summary(folder := finished_study(tmp_path), change)
    show_result(study := read_study(folder), summary)
    terminal = capsys.readouterr().out.partition("Winner:")[2]
    return terminal, write_report(study).read_text("utf-8").partition("<body>")[2]


def test_a_winner_below_the_constant_answer_gets_no_boast(tmp_path, capsys):
    for view in views(tmp_path, capsys, below_constant):
        assert (
            view.index(NO_BETTER)
            < view.index("far below validation")
            < view.index("Robust accuracy")
        )
        assert "29.0%" in view and "An ordinary model has" in view
        assert "minus ordinary" not in view and "gained" not in view


def test_robust_and_autoattack_are_told_apart(tmp_path, capsys):
    terminal, page = views(tmp_path, capsys, with_fast)
    words = " ".join(terminal.split())
    assert "Robust accuracy 45.0%" in words and "AutoAttack accuracy 50.0%" in words
    assert "Robust accuracy</div><strong>45.0%" in page
    assert "AutoAttack accuracy</div><strong>50.0%" in page
    for view in (terminal, page):
        assert "AutoAttack + fast" in view and "8×8 pixels in 3 channels" in view
        assert "+10.0 points" in view and "−5.0 points" in view and NO_BETTER not in view
        assert "75.0% against 80.0%, which is within noise" in view


def test_a_clear_gain_is_not_called_noise(tmp_path):
    summary = rewrite_summary(finished_study(tmp_path), lambda result: scores(0.9, 0.9, [2] * 10))
    robust, clean = differences(judged_summary(summary))
    assert "noise" not in robust.detail and "noise" in clean.detail


def test_an_early_result_a_constraint_and_a_reused_test_set_are_stated(tmp_path, capsys):
    manifest = read_json(path := (folder := finished_study(tmp_path)) / "study.json")
    manifest["space"]["search"]["min_clean"] = 0.7
    path.write_text(json.dumps(manifest))
    summary = amend_summary(folder, unconfirmed=True, earlier_winners=[1])
    show_early_result(study := read_study(folder), summary)
    for view in (capsys.readouterr().out, write_report(study).read_text("utf-8")):
        assert view.index("Not yet confirmed") < view.index("Robust accuracy")
        assert "used 2 times" in view and "at least 70.0% clean accuracy" in view


@pytest.mark.parametrize(("method", "figure"), [("AutoAttack", 0.5), ("APGD-CE + APGD-T", None)])
def test_an_old_results_autoattack_figure_follows_its_method(method, figure):
    assert judged(PLAIN | scores(0.7, 0.5, [9, 9]) | {"method": method})["autoattack"] == figure
