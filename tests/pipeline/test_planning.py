import json
import math
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.command import study_launch
from study.data.splits import Split
from study.errors import InputError
from study.pipeline.planning import budget
from study.pipeline.planning.budget import Counts
from study.pipeline.planning.images import choose_augmentation, needs_balance
from study.pipeline.planning.models import candidates
from study.pipeline.planning.planner import Planner
from study.settings.sections.model import ModelSettings
from study.settings.space import Space
from study.store.opening import has_work, open_study
from study.training.inputs import Inputs
from study.training.timing import Timing
from tests.helpers import PRETRAINED, command, curve, load_splits, small_space


def smooth_pictures(is_symmetric):
    """Soft blobs, anywhere or only on the left."""
    generator, (y, x) = np.random.default_rng(0), np.mgrid[:32, :32]
    centres = generator.uniform(0, (32, 32 if is_symmetric else 12), (300, 3, 2))
    squared = (y - centres[..., :1, None]) ** 2 + (x - centres[..., 1:, None]) ** 2
    return Split((255 * np.exp(-squared / 60)).astype(np.uint8), np.arange(300) % 3, [])


def test_images_are_only_changed_in_ways_that_keep_them_alike():
    assert choose_augmentation(smooth_pictures(True)) == "shift_flip"
    assert choose_augmentation(smooth_pictures(False)) == "shift"
    assert choose_augmentation(load_splits("digits").train) == "none"


@pytest.mark.parametrize(
    ("sizes", "expected"), [([50, 50], False), ([80, 20], True), ([40, 40, 2], True)]
)
def test_classes_are_balanced_where_one_answer_would_do_well(sizes, expected):
    assert needs_balance(np.repeat(range(len(sizes)), sizes)) == expected


@given(st.integers(5, 3000), st.none() | st.integers(8, 250), st.none() | st.sampled_from([4, 14]))
def test_every_candidate_is_tiled_by_its_patches_and_keeps_what_is_given(side, size, patch):
    size = size and size * (patch or 1)
    own = {"image_size": size, "patch_size": patch}
    written = {f"model.{key}" for key, value in own.items() if value}
    for candidate in candidates(written, ModelSettings(name=PRETRAINED, **own), side):
        model = candidate.settings
        assert not written & model.keys()
        chosen = model.get("model.image_size", size)
        assert chosen % model.get("model.patch_size", patch) == 0
        assert size or 8 <= chosen <= 224


@given(
    images=st.integers(100, 10**6),
    step=st.floats(0.01, 1),
    seconds=st.floats(3000, 10**5),
    groups=st.integers(1, 16),
    trials=st.none() | st.integers(1, 4),
)
def test_the_scheduled_training_fills_the_time(images, step, seconds, groups, trials):
    settings = small_space({"evaluate.preset": "fast", "search.trials": trials or 1}).base
    timing, counts = Timing(0, step, step / 320, step / 160, 0), Counts(images, 100, 100, 10)
    plan = budget.schedule(
        settings, {"search.trials"} if trials else set(), timing, counts, seconds, groups
    )
    steps = plan["train.epochs"] * plan["train.passes_per_epoch"] * images / 32
    rounds = math.ceil(plan["search.trials"] / groups)
    assert trials or plan["search.trials"] % groups == 0
    assert rounds * steps * step < 1.01 * seconds
    is_capped = plan["train.passes_per_epoch"] == budget.MOST_PASSES_PER_EPOCH
    assert is_capped or rounds * steps * step > 0.7 * seconds


@given(st.integers(1, 8), st.integers(1, 512))
def test_a_trials_cores_are_divided_evenly_and_its_batch_not_too_finely(cores, batch):
    workers = budget.cpu_workers(cores, batch)
    assert cores % workers == 0
    assert workers == 1 or batch / workers >= 16
    assert workers == cores or batch / cores < 16


def test_a_model_that_is_slow_for_the_budget_leaves_time_to_validate_and_score_it():
    space = study_launch(None, [], "digits", None).to_plan
    planner, counts = Planner(space, set(), time.monotonic()), Counts(1000, 200, 5000, 10)

    def to_train(forward):
        timing = Timing(0, 250 * forward, forward, 2 * forward, 0)
        return planner._seconds_to_train(timing, counts, devices=2)

    assert to_train(1e-4) == 0.75 * 900
    # 1,000 images are validated with 26 passes, and 500 scored with 60, on two devices.
    assert to_train(1e-2) == pytest.approx(900 - budget.FIXED_SECONDS - 130 - 150, abs=20)
    assert to_train(1) == 0


def test_data_alone_asks_for_a_plan_and_bad_settings_are_refused_before_it(tmp_path):
    launch = study_launch(None, ["train.sigma=0.02"], "digits", tmp_path / "study")
    assert launch.to_plan and "train.sigma" in launch.written
    assert not study_launch("trh_gamma", [], None, tmp_path / "study").to_plan
    for wrong, cause in (("search.hours=null", "search.hours"), ("seeds=[1, 2]", "one method")):
        with pytest.raises(InputError, match=cause):
            study_launch(None, [wrong], "digits", tmp_path / "study")


def test_a_file_of_weights_needs_its_networks_name(tmp_path):
    (weights := tmp_path / "weights.pt").touch()
    with pytest.raises(InputError, match=r"needs model\.name"):
        candidates({"model.weights"}, ModelSettings(name=PRETRAINED, weights=str(weights)), 32)


def test_a_plan_is_made_again_for_other_settings_until_a_trial_has_an_epoch(tmp_path):
    launch = study_launch(
        None, ["model.name=test_vit", "model.pretrained=false"], "digits", tmp_path
    )
    chosen = {"train.sigma": {"low": 0.01, "high": 0.1}, "search.start": [{"train.sigma": 0.02}]}
    space = Space.from_flat(launch.space.flat() | chosen)
    journal = open_study(tmp_path, space, Inputs.gather(space), launch.written).journal
    assert not study_launch(None, [], None, tmp_path).to_plan
    changed = study_launch(None, ["evaluate.epsilon=0.1"], "digits", tmp_path).to_plan
    assert (changed.base.evaluate.epsilon, changed.base.model.name) == (0.1, "test_vit")
    assert study_launch(None, ["train.sigma=0.5"], None, tmp_path).space.base.train.sigma == 0.5
    trial = journal.begin({"train.sigma": 0.02}, space.ranges, 0)
    assert not has_work(tmp_path)
    journal.add_epochs(trial.number, curve([0.5]))
    assert has_work(tmp_path)


@pytest.mark.integration
def test_a_planned_study_keeps_what_is_given_and_resumes_with_its_plan(tmp_path):
    own = ["search.hours=0.02", "train.sigma=0.02", "evaluate.limit=30", "model.depth=2"]
    arguments = ["--data", "digits", "--output", tmp_path, *(f"--set={each}" for each in own)]
    first = command("run", *arguments, cwd=tmp_path)
    assert first.stdout.index("Threat") < first.stdout.index("Searching")
    stored = json.loads((tmp_path / "study.json").read_text())["space"]
    assert (stored["train"]["sigma"], stored["model"]["depth"]) == (0.02, 2)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["best"]["evaluation"]["robust"] > 0.6

    assert "Timing the hardware" not in command("run", *arguments, cwd=tmp_path).stdout
    assert json.loads((tmp_path / "study.json").read_text())["space"] == stored
    assert json.loads((tmp_path / "summary.json").read_text())["trials"] == summary["trials"]
