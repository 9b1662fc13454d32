"""Which settings get a final trial, when, and for how long."""

from dataclasses import replace
from functools import partial

import pytest

from study.errors import InputError
from tests.helpers import curve, small_space
from tests.search.test_policy import ARMS, all_trials, begin, open_policy, play

FINALS = {"search.final_epochs": 9, "search.trials": 4, "search.prune": False}
AUTO = FINALS | {"search.final_epochs": "auto", "search.hours": 1}


@pytest.fixture
def launch(tmp_path):
    return partial(open_policy, tmp_path / "study")


def finish(policy, trial, score):
    settings = trial.settings(policy.space)
    policy.folder.checkpoints.save(trial.number, {}, settings)
    policy.record(trial.number, curve([score] * settings.train.epochs))
    policy.end(trial.number, None)


def repeated(trials):
    return [(trial.repeats, trial.final_epochs) for trial in trials]


def test_the_leaders_are_trained_again_and_an_extension_adds_only_new_leaders(launch):
    policy = launch(FINALS)
    for score in (0.2, 0.5, 0.1, 0.4):
        play(policy, curve([score] * 3))
    first = begin(policy)
    assert (first.number, first.point) == (4, policy.journal.trials[1].point)
    assert first.settings(policy.space).train.epochs == 9

    policy = launch(FINALS, groups=8)  # A relaunch keeps the plan, whatever its workers.
    finals = list(all_trials(policy))
    assert repeated(finals) == [(1, 9), (3, 9)]
    for trial, score in zip(finals, (0.6, 0.7), strict=True):
        finish(policy, trial, score)
    assert [trial.number for trial in policy.folder.finalists()] == [5, 4, 1]
    assert not launch(FINALS).has_work()

    policy = launch(FINALS | {"search.trials": 6})
    assert [play(policy, curve([score] * 3)).repeats for score in (0.45, 0.3)] == [None, None]
    assert repeated(all_trials(policy)) == [(6, 9)]


def test_a_final_trial_starts_as_soon_as_no_running_trial_can_take_its_place(launch):
    policy = launch(FINALS)
    trials = list(all_trials(policy))
    finish(policy, trials[0], 0.3)
    finish(policy, trials[1], 0.2)
    assert begin(policy) is None
    finish(policy, trials[2], 0.1)
    assert repeated(all_trials(policy)) == [(0, 9)]
    finish(policy, trials[3], 0.9)
    assert repeated(all_trials(policy)) == [(3, 9)]


def test_a_final_trial_is_never_pruned(launch):
    policy = launch(FINALS | {"search.prune": True})
    for _ in range(4):
        play(policy, curve([0.5] * 3))
    assert play(policy, curve([0.0] * 9)).state == "complete"


def test_a_single_point_gets_the_final_epochs_at_once(launch):
    policy = launch(FINALS | {"train.gamma": 0})
    assert play(policy, curve([0.5] * 9)).state == "complete"
    assert policy.next_trial() is None


def test_each_arm_gets_as_many_final_trials(launch):
    policy = launch(FINALS | {"arms": ARMS, "search.trials": 2}, groups=3)
    for score in (0.8, 0.1, 0.9, 0.2):
        play(policy, curve([score] * 3))
    assert repeated(all_trials(policy)) == [(2, 9), (3, 9)]


def test_auto_searches_for_a_third_of_the_time_and_fills_the_rest(launch):
    history = [replace(e, training_seconds=99.9) for e in curve([0.5] * 3, seconds=100)]
    policy = launch(AUTO | {"search.trials": 99})
    while (trial := begin(policy)).repeats is None:
        policy.record(trial.number, history)
        policy.end(trial.number, None)
        policy.journal.spend(280)
    assert trial.number == 4
    assert 0.9 * 3600 < policy.journal.seconds + 100 * trial.final_epochs < 3600

    policy.journal.spend(2000, on_finals=True)
    resumed = launch(AUTO | {"search.trials": 99})
    assert repeated(all_trials(resumed)) == [(0, trial.final_epochs), (1, trial.final_epochs)]


def test_auto_keeps_time_for_the_attacks_and_the_ordinary_model(tmp_path):
    def epochs(name, changes):
        policy = open_policy(tmp_path / name, AUTO | {"search.trials": 1} | changes)
        play(policy, [replace(e, training_seconds=10) for e in curve([0.5] * 3, seconds=20)])
        return begin(policy).final_epochs

    plain = epochs("plain", {})
    assert epochs("ordinary", {"evaluate.ordinary": True}) < 0.8 * plain
    assert epochs("standard", {"evaluate.preset": "standard"}) < 0.97 * plain


@pytest.mark.parametrize(
    ("value", "words"), [("auto", "needs search.hours"), (0, "from 1 up"), ("soon", "auto or null")]
)
def test_a_bad_length_is_refused_in_one_line(value, words):
    with pytest.raises(InputError, match=words) as error:
        small_space({"search.final_epochs": value})
    assert "\n" not in str(error.value)
