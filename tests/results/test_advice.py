"""What to do next. Each command is read by the code that would run it."""

import re
import shlex
from dataclasses import replace

import pytest

from study.command import study_launch
from study.models.folder import read_card
from study.pipeline.saved_settings import space_from
from study.results.advice import for_model, training_steps
from study.results.conclusions import conclusion, next_steps, tuning_sentences
from study.results.judgement import judged_summary
from study.results.mlflow.trial import setting_metrics
from study.results.widening import widenings
from study.search.sampling import propose
from study.settings.space import Space
from study.store.folder import read_study
from study.store.opening import open_study
from study.store.trials import Trial
from study.training.inputs import Inputs
from tests.helpers import FORMAT_1, curve, read_json, small_space
from tests.results.studies import amend_summary, finished_study, longer_study, scores

LOG = {"low": 1e-6, "high": 1e-2, "log": True}


def options(line):
    """A command's folder, and its overrides."""
    words = shlex.split(line)
    return words[4], [words[at + 1] for at, word in enumerate(words) if word == "--set"]


def steps_of(folder):
    study = read_study(folder)
    summary = (found := study.summary()) and judged_summary(found)
    return {step.title: step for step in next_steps(study, summary, str(folder))}


def wider(key, written, values):
    ranked = [Trial(n, "complete", {key: value}, 0, 0) for n, value in enumerate(values)]
    return [(each.part, each.value) for each in widenings(small_space({key: written}), ranked)]


@pytest.mark.parametrize(
    ("written", "values", "expected"),
    [
        (LOG, [1.3e-6], [("low", 1e-8)]),
        (LOG, [1e-5], []),
        (LOG, [2e-3, 5e-3, 3e-3, 9e-3, *[1e-5] * 4], [("high", 1)]),
        (LOG, [2e-3, 5e-3, 3e-3, 9e-3], []),  # They are all the trials, so they say nothing.
        (LOG, [2e-3, 5e-3, 3e-3, *[1e-5] * 5], []),
        ({"low": 0.1, "high": 0.2}, [0.199], [("high", 0.25)]),
        ({"choices": [0.1, 0.4, 0.2]}, [0.4], [("choices", [0.1, 0.4, 0.2, 0.8])]),
        ({"choices": [0.1, 0.3, 0.2]}, [0.2], []),
        ({"choices": [0.1, 0.3]}, [0.3], []),
        ({"low": 0, "high": 1}, [0.0], []),
    ],
)
def test_a_range_is_widened_where_the_best_trials_press_against_it(written, values, expected):
    assert wider("train.gamma", written, values) == expected


def test_a_range_is_not_widened_past_its_settings_limit():
    assert wider("train.epsilon_warmup", {"low": 0.5, "high": 1}, [1.0]) == []
    assert wider("train.attack_steps", {"low": 1, "high": 4}, [1]) == []
    assert wider("train.attack_steps", {"low": 1, "high": 4}, [4]) == [("high", 6)]


@pytest.mark.parametrize("written", [LOG, {"choices": [1e-6, 1e-4, 1e-2]}])
def test_the_widening_command_extends_the_study(tmp_path, written):
    space = small_space({"train.gamma": written, "search.trials": 1, "search.hours": 1})
    inputs = Inputs.gather(space)
    journal = open_study(folder := tmp_path / "my study", space, inputs).journal
    journal.begin({"train.gamma": 1e-2}, space.ranges, 0)
    journal.add_epochs(0, curve([0.3, 0.4, 0.5]))
    journal.end(0, "complete")
    output, overrides = options(*steps_of(folder)["Widen a range"].commands)
    space = study_launch(None, overrides, None, output).space
    journal = open_study(folder, space, inputs).journal
    assert 1.0 in space.ranges["train.gamma"] and space.base.search.trials > 1
    journal.begin(propose(space, journal.trials), space.ranges, 0)
    assert [trial.state for trial in read_study(folder).journal.trials] == ["complete", "running"]


def test_an_arms_own_range_gets_no_command_that_the_arm_would_override(tmp_path):
    arms = {"plain": {}, "TrH": {"train.sigma": LOG, "train.loss": "trades"}}
    space = small_space({"arms": arms, "train.gamma": LOG})
    study = open_study(tmp_path, space, Inputs.gather(space))
    point = {"train.gamma": 1e-6, "train.sigma": 1e-2}
    study.journal.begin(point, space.arms["TrH"].ranges, 0, "TrH")
    study.journal.add_epochs(0, curve([0.3, 0.4, 0.5]))
    trial = study.journal.end(0, "complete")
    step = steps_of(tmp_path)["Widen a range"]
    assert "best sigma" in step.reason and "space's file" in step.reason
    output, overrides = options(*step.commands)
    wider = study_launch(None, overrides, None, output).space.arms["TrH"].ranges
    assert (wider["train.gamma"].low, wider["train.sigma"].high) == (1e-8, 1e-2)
    # Sigma is 0 in the other arm, so it has no log axis in MLflow.
    numbers = {"gamma": 1e-6, "log10_gamma": -6, "epsilon": 0.05, "sigma": 0.01}
    assert setting_metrics(trial, space) == numbers


def test_the_other_commands_change_what_they_say(tmp_path):
    steps = steps_of(folder := longer_study(tmp_path))
    assert list(steps) == ["Look at the failures", "Score it in full", "Train longer", "Use it"]
    source, overrides = options(steps["Train longer"].commands[0])
    train = space_from(folder, overrides).single().train
    assert source == str(folder) and train.epochs == 8
    assert train.gamma == read_study(folder).summary()["best"]["params"]["gamma"]
    output, overrides = options(*steps["Score it in full"].commands)
    evaluate = study_launch(None, overrides, None, output).space.base.evaluate
    assert (evaluate.preset, evaluate.limit) == ("standard", None)
    amend_summary(folder, unconfirmed=True)
    assert list(steps_of(folder)) == ["Confirm the result"]


@pytest.mark.parametrize(
    ("robust", "in_training", "changes", "expected"),
    [
        ([0.3, 0.4, 0.5], 0.52, {}, {"train.epochs": 6}),
        ([0.3, 0.5, 0.4], 0.45, {}, {}),
        ([0.3, 0.4, 0.5], 0.8, {"data.augment": "crop"}, {"data.train_limit": None}),
        ([0.3, 0.5, 0.4], 0.8, {}, {"data.train_limit": None, "data.augment": "shift"}),
        (
            [0.3, 0.5, 0.4],
            0.8,
            {"data.train_limit": 999, "data.augment": "crop"},
            {"data.extra": 0},
        ),
        ([0.3, 0.4, 0.5], 0.8, {"data.train_on_validation": True}, {}),
    ],
)
def test_the_curve_decides_between_epochs_and_data(
    tmp_path, robust, in_training, changes, expected
):
    *before, last = curve(robust)
    history, flat = [*before, replace(last, train_robust=in_training)], small_space(changes).flat()
    steps = training_steps(flat, history, {"train": 640}, "a", "a/best")
    overrides = [each for step in steps for each in options(step.commands[0])[1]]
    assert [each.partition("=")[0] for each in overrides] == list(expected)
    after = space_from(finished_study(tmp_path), overrides).flat()
    for key, value in expected.items():
        assert after[key].endswith("MORE_IMAGES") if key == "data.extra" else after[key] == value


@pytest.mark.parametrize(("images", "is_advised"), [(20, True), (270, False)])
def test_a_score_within_the_limit_is_not_the_one_to_publish(images, is_advised):
    card = read_card(FORMAT_1 / "model")
    card["settings"]["evaluate"]["limit"] = card["data"]["images"]["test"] = 20
    result = {"images": images, "autoattack": 0.6, "clean": 0.9, "robust": 0.6, "constant": 0.1}
    assert ("Score it" in [step.title for step in for_model(card, result, "model")]) == is_advised


def test_the_conclusion_counts_the_trials_within_noise(tmp_path):
    study = read_study(longer_study(tmp_path))
    others = [t.best.val_robust for t in study.journal.trials[1:] if t.state == "complete"]
    close = sum(score >= 0.385 for score in others)  # Wilson's lower bound for 26 of 50
    assert 1 < close < len(others)
    assert f"reached by {close} other trials" in conclusion(study, study.journal.trials[0])


def test_uneven_classes_widen_the_interval_on_validation(tmp_path):
    study = read_study(longer_study(tmp_path))

    def low(sizes):
        summary = {"best": {"evaluation": scores(0.9, 0.5, sizes)}}
        text = conclusion(study, study.journal.trials[0], summary)
        return float(re.search(r"interval ([\d.]+)%", text)[1])

    assert low([20, 20]) == 38.5
    assert low([36, 4]) == 30.7  # Wilson's for 52% of 18, which is 50 × 4 × 0.9 × 0.1


def test_the_methods_do_not_credit_the_sampler_with_fixed_points(tmp_path):
    study = read_study(folder := finished_study(tmp_path))
    summary, trials = read_json(folder / "summary.json"), study.journal.trials

    def sentences(starts):
        start = [{"train.gamma": trial.point["train.gamma"]} for trial in trials[:starts]]
        space = Space.from_flat(study.space.flat() | {"search.start": start})
        return tuning_sentences(replace(study, space=space), trials[0], summary)

    assert "2 trials, drawn by" in sentences(0)
    assert "2 trials, 1 fixed beforehand and the rest drawn by" in sentences(1)
    assert "fixed beforehand" in sentences(2) and "drawn" not in sentences(2)
