import numpy as np
import pytest
from scipy.stats import ttest_1samp

from study.results.comparison import caption, cells, latex, markdown, write_comparison
from study.robust.scores import crossed_interval
from tests.helpers import read_csv


def test_intervals_cover_the_truth_when_both_seeds_and_images_vary():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        chances = 0.5 + generator.normal(0, 0.03, (3, 1)) + generator.uniform(-0.4, 0.4, 200)
        interval = crossed_interval((generator.random((3, 200)) < chances).astype(float), 0)
        covered += interval["low"] <= 0.5 <= interval["high"]
    assert 940 <= covered <= 995


def test_with_one_source_of_noise_the_interval_is_students():
    shares = np.array([0.50, 0.53, 0.58])
    expected = ttest_1samp(shares, 0).confidence_interval()
    interval = crossed_interval(shares[:, None] * np.ones(50), 0)
    assert (interval["low"], interval["high"]) == pytest.approx(tuple(expected))


def table(name):
    def interval(mean, spread):
        return {"mean": mean, "low": mean - spread, "high": mean + spread}

    scores = {"clean": interval(0.9, 0.02), "robust": interval(0.5, 0.05), "seeds": [1, 2]}
    scores |= {"generalisation_gap": 0.1, "seconds": 3, "peak_mib": 5, "trial": 0}
    arms = [scores | {"arm": "base"}, {"arm": "lost", "seeds": []}] + [
        scores | {"arm": arm, "robust_difference": interval(mean, 0.02)}
        for arm, mean in ((name, 0.01), ("up", 0.03), ("down", -0.03))
    ]
    facts = {"method": "AutoAttack", "images": 9, "norm": "linf", "epsilon": 0.1, "seeds": [1, 2]}
    return facts | {"extra_training_images": 1000, "arms": arms}


def test_a_difference_within_noise_is_shown_as_such():
    assert [row[4] for row in cells(table("a"))[1:]] == ["", "", "within noise", "better", "worse"]
    assert "lost: none of its trials" in markdown(table("a"))
    assert "1,000 extra images" in latex(table("a"))


def test_an_arms_name_stays_text(tmp_path):
    hostile = table("=a|b & 50% \\input{x} <i>")
    write_comparison(tmp_path, hostile)
    assert read_csv(tmp_path / "comparison.csv")[2]["arm"].startswith("'=a|b")
    assert r"=a\|b \& 50% \\input{x} \<i\>" in markdown(hostile)
    assert r"b \& 50\% \textbackslash{}input\{x\}" in latex(hostile)
    assert latex(hostile).isascii()


def test_an_arm_that_does_not_beat_the_constant_answer_is_not_called_better(tmp_path):
    comparison = table("a") | {"constant": 0.6, "image_shape": [3, 8, 8], "method": "Fast attack"}
    write_comparison(tmp_path, comparison)
    rows = read_csv(tmp_path / "comparison.csv")
    assert (rows[3]["verdict"], rows[3]["constant"]) == ("no better than constant", "0.6")
    assert cells(comparison)[-1][:3] == ["Constant answer", "60.0", "60.0"]
    assert caption(comparison).startswith("base: No better than the constant answer")
    assert "8×8 pixels in 3 channels" in markdown(comparison)
    assert latex(comparison).isascii() and "AutoAttack" not in latex(comparison)
    assert cells(comparison | {"constant": 0.1})[4][4] == "better"
