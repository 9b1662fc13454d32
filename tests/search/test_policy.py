"""The search's decisions, on a real record and made-up learning curves."""

import math
from functools import partial

import pytest

from study.cluster.failure import Failure
from study.cluster.layout import plan_layout
from study.errors import InputError, StudyError
from study.pipeline.final_plan import plan_finals
from study.search.policy import Policy
from study.search.sampling import propose
from study.settings.sections.search import SearchSettings
from study.store.opening import open_study
from study.store.trials import front
from study.training.inputs import Inputs
from tests.helpers import curve, small_space, write_images

GAMMA = {"train.gamma": {"low": 1e-6, "high": 1e-2, "log": True}}


def open_policy(path, changes=None, groups=2):
    space = small_space(GAMMA | (changes or {}))
    folder = open_study(path, space, inputs := Inputs.gather(space))
    return Policy(folder, lambda trial: None, partial(plan_finals, folder, inputs, groups))


@pytest.fixture
def launch(tmp_path):
    return partial(open_policy, tmp_path / "study")


def begin(policy):
    spec = policy.next_trial()
    return spec and policy.journal.trials[spec.key]


def all_trials(policy):
    return iter(lambda: begin(policy), None)


def play(policy, history):
    """Run one trial to its end, as the trial loop would."""
    spec = policy.next_trial()
    policy.folder.checkpoints.save(spec.key, {}, spec.settings)
    any(policy.record(spec.key, history[:n]) for n in range(1, len(history) + 1))
    policy.end(spec.key, None)
    return policy.journal.trials[spec.key]


def test_a_poor_trial_is_pruned_but_not_while_epsilon_warms_up(launch):
    policy = launch({"train.epochs": 8, "train.epsilon_warmup": 0.5})
    for _ in range(3):
        play(policy, curve([0.5] * 8))
    assert play(policy, curve([0.0] * 4 + [0.6] * 4)).state == "complete"
    poor = play(launch({"train.epochs": 8, "train.epsilon_warmup": 0.5}), curve([0.1] * 8))
    assert (poor.state, len(poor.history)) == ("pruned", 5)
    assert [poor.pruning[key] for key in ("epoch", "score", "bar")] == [5, 0.1, 0.5]


def test_a_large_radius_is_compared_only_with_radii_as_large(launch):
    starts = [{"epsilon": radius} for radius in (0.1, 0.11, 0.2, 0.21, 0.19, 0.12)]
    radii = {"train.epsilon": {"low": 0.1, "high": 0.3}, "search.start": starts}
    policy = launch(radii | {"train.epochs": 4, "train.epsilon_warmup": 0})
    early, late, poor = [0.5] * 4, [0.1, 0.1, 0.4, 0.7], [0.05] * 4
    states = [play(policy, curve(each)).state for each in (early, early, late, late, poor, poor)]
    assert states == ["complete"] * 4 + ["pruned"] * 2


def test_a_setting_that_makes_no_difference_is_held_until_a_better_trial_comes(launch):
    starts = [
        {"gamma": gamma, "sigma": s} for s in (0.0, 0.3, 0.6, 1) for gamma in (1e-6, 1e-4, 1e-2)
    ]
    changes = {"train.sigma": {"low": 0.0, "high": 1.0}, "search.start": starts}
    policy = launch(changes | {"search.trials": 99, "search.prune": False})
    for start in starts:
        play(policy, curve([0.8 - abs(start["sigma"] - 0.3)] * 3))
    held = [play(policy, curve([score] * 3)).point for score in (0.5, 0.5, 0.9)]
    assert {point["train.gamma"] for point in held} == {1e-6}
    assert len({point["train.sigma"] for point in held}) == 3
    assert begin(policy).point["train.gamma"] != 1e-6


def test_a_relaunch_adopts_running_trials_and_then_proposes_new_points(launch):
    first = launch()
    play(first, curve([0.5] * 3))
    running = begin(first)
    first.record(running.number, curve([0.4]))
    second = launch()
    adopted, new = begin(second), begin(second)
    assert (adopted.number, adopted.point, len(adopted.history)) == (1, running.point, 1)
    assert new.point not in [trial.point for trial in first.journal.trials]


def test_tpe_homes_in_and_keeps_away_from_failures(launch):
    policy = launch(
        {"search.trials": 30, "search.prune": False, "train.loss": {"choices": ["at", "trades"]}}
    )
    while trial := begin(policy):
        if trial.point["train.loss"] == "trades":
            policy.end(trial.number, Failure("diverged", "NaN"))
        else:
            score = 1 - abs(math.log10(trial.point["train.gamma"]) + 3) / 4
            policy.record(trial.number, curve([score] * 3))
            policy.end(trial.number, None)
    late = policy.journal.trials[15:]
    assert sum(trial.state == "failed" for trial in late) <= 4
    assert sum(2e-4 < trial.point["train.gamma"] < 5e-3 for trial in late) >= 10


def test_starts_come_first_and_the_grid_is_covered_once(launch):
    grid = {"search.sampler": "grid", "search.grid_points": 3, "search.start": [{"gamma": "1/500"}]}
    policy = launch(grid | {"train.attack_steps": {"choices": [1, 2]}})
    points = [tuple(map(trial.point.get, policy.space.ranges)) for trial in all_trials(policy)]
    assert points[0][1] == 0.002
    assert sorted(points[1:]) == [(n, gamma) for n in (1, 2) for gamma in (1e-6, 1e-4, 1e-2)]


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_no_point_is_paid_for_twice(launch, sampler):
    policy = launch({"train.gamma": {"choices": [0, 0.1, 0.2]}, "search.sampler": sampler})
    assert sorted(t.point["train.gamma"] for t in all_trials(policy)) == [0, 0.1, 0.2]
    assert propose(small_space(), []) == {}


def test_no_trial_starts_that_would_overrun_the_time_budget(launch):
    policy = launch({"search.hours": 1})
    play(policy, curve([0.5] * 3, seconds=400))
    policy.journal.spend(2500)
    assert launch({"search.hours": 1}).next_trial() is None
    assert launch({"search.hours": 1.1}).next_trial()


def test_an_error_in_every_trial_stops_the_study(launch):
    policy = launch()
    with pytest.raises(StudyError, match=r"3 trials in a row.*no such kernel"):
        while trial := begin(policy):
            policy.end(trial.number, Failure("error", "no such kernel"))
    assert not launch({"train.batch_size": 8}).journal.trials


def test_only_checkpoints_that_can_resume_or_win_are_kept(launch):
    policy = launch({"search.trials": 99, "search.prune": False, "search.sampler": "random"})
    play(policy, curve([0.1] * 3, clean=0.99))
    for number in range(1, 21):
        play(policy, curve([0.2 + number / 100] * 3))
    assert policy.folder.checkpoints.trials() == {0, 18, 19, 20}
    assert [trial.number for trial in front(policy.journal.trials)] == [20, 0]
    assert [trial.number for trial in launch({"search.min_clean": 0.95}).folder.finalists()] == [0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model.depth": 2}, "model.depth: was 1, is now 2"),
        ({"evaluate.norm": "l2"}, "evaluate.norm"),
        ({"data.val_limit": 60}, "validation images"),
        ({"train.gamma": 0.1}, "train.gamma: was a range"),
    ],
)
def test_incomparable_changes_are_named(launch, change, named):
    play(launch(), curve([0.5] * 3))
    with pytest.raises(InputError, match=named):
        launch(change)
    wider = {"train.gamma": {"low": 0.1, "high": 1}, "search.trials": 99, "evaluate.limit": 5}
    assert launch(wider).next_trial().key == 1


def test_data_is_compared_by_its_contents(launch, tmp_path):
    images = write_images(tmp_path / "here", {"a": 9, "b": 9})
    play(launch({"data.source": str(images)}), curve([0.5] * 3))
    images = images.rename(tmp_path / "there")
    assert launch({"data.source": str(images)}).journal.trials
    (images / "a/0.png").write_bytes((images / "b/0.png").read_bytes())
    write_images(images, {"b": 9, "a": 9})
    with pytest.raises(InputError, match="training images"):
        launch({"data.source": str(images)})


@pytest.mark.parametrize(
    ("settings", "trials", "nodes", "groups", "resources"),
    [
        ({}, 16, [{"CPU": 8}], 8, {"CPU": 1}),
        ({}, 2, [{"CPU": 8}], 2, {"CPU": 4}),
        ({"workers_per_trial": 2}, 1, [{"CPU": 3}, {"CPU": 3}], 1, {"CPU": 3}),
        ({}, 16, [{"CPU": 2}, {"CPU": 8, "GPU": 4}], 4, {"GPU": 1}),
        ({"gpus_per_worker": 0.3}, 16, [{"GPU": 2}], 6, {"GPU": 0.3}),
        ({"workers_per_trial": 8}, 16, [{"GPU": 4}], 0, {"GPU": 1}),
    ],
)
def test_layouts_fill_what_is_there(settings, trials, nodes, groups, resources):
    layout = plan_layout(SearchSettings(**settings), trials, nodes, local=False)
    assert (layout.groups_on(nodes), layout.resources) == (groups, resources)


ARMS = {"base": {}, "TrH": {"train.sigma": {"low": 0.01, "high": 0.1}}}


def test_arms_take_turns_and_are_pruned_only_against_their_own(launch):
    policy = launch({"arms": ARMS, "search.trials": 4})
    trials = [
        play(policy, curve([score] * 3)) for score in (0.9, 0.2, 0.9, 0.2, 0.5, 0.3, 0.95, 0.1)
    ]
    assert policy.next_trial() is None
    assert [(t.arm, "train.sigma" in t.point) for t in trials] == [("base", 0), ("TrH", 1)] * 4
    assert [trial.number for trial in trials if trial.state == "pruned"] == [4, 7]
    assert [trial.number for trial in policy.folder.finalists("TrH")] == [5, 1, 3]
    with pytest.raises(InputError, match=r"arms\.TrH\.train\.sigma: was a range"):
        launch({"arms": ARMS | {"TrH": {"train.sigma": 0.1}}})


def test_when_time_is_up_the_arms_finish_their_round(launch):
    policy = launch({"arms": ARMS, "search.hours": 1})
    play(policy, curve([0.5] * 3, seconds=2000))
    assert [trial.arm for trial in all_trials(policy)] == ["TrH"]
