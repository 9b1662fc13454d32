import copy
import os
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from pyautoattack import AutoAttack
from torch import nn

import study
from study.data.splits import Split
from study.evaluation.attacker import Attack, Attacker, Batch, Status
from study.evaluation.autoattack import run_attack
from study.evaluation.query_cache import with_query_cache
from study.evaluation.schedule import Evaluation
from study.evaluation.workers import local_workers
from study.robust.threat import Ball
from study.settings.sections.evaluate import EvaluateSettings
from tests.evaluation.problems import Preprocessed, evaluate, hidden_class_problem, linear_problem
from tests.helpers import CPU, interior_images, linear_distance, small_trainer

slow = partial(pytest.param, marks=pytest.mark.integration)


@pytest.mark.parametrize(("classes", "norm"), [(2, "linf"), slow(5, "l2"), slow(10, "linf")])
def test_a_linear_models_accuracy_is_exact(classes, norm):
    result = evaluate(*linear_problem(classes, norm), norm=norm)
    assert (result["clean"], result["robust"], result["method"]) == (1, 0.5, "AutoAttack")
    assert result["attacks"] == ["apgd-ce", "apgd-t", "fab-t", "square", "fast"]
    assert list(result["after_attack"]) == result["attacks"]
    assert (result["autoattack"], result["autoattack_interval"]) == (0.5, result["robust_interval"])
    assert any("margin" in note for note in result["adaptations"]) == (classes < 4)
    assert not result["warnings"]
    assert np.trace(result["confusion"]["attacked"]) == 20
    assert np.sum(result["confusion"]["attacked"]) == result["images"] == 40


@pytest.mark.parametrize(
    ("attack", "norm"),
    [
        ("apgd-ce", "linf"),
        ("apgd-t", "l2"),
        slow("fab-t", "linf"),
        slow("fab-t", "l2"),
        slow("square", "linf"),
    ],
)
def test_each_attack_returns_the_librarys_own_points(attack, norm):
    model, images, labels, radius = linear_problem(10, norm, count=8)
    ours = run_attack(attack, model, images, labels, Ball(norm, 3 * radius), 10, seed=1)
    suite = AutoAttack(model, norm=norm.capitalize(), eps=3 * radius, seed=1)
    suite.attacks_to_run = [attack]
    assert not torch.equal(ours, images)
    torch.testing.assert_close(ours, suite.run_standard_evaluation(images, labels)[0])


@pytest.mark.integration
def test_remembered_answers_leave_squares_path_as_it_is():
    model, images, labels, radius = linear_problem(10, count=8)
    model, asked = model.double(), [[], []]

    def run(memory, record):
        def logits(points):  # In float64, so that no answer depends on its batch.
            record.append(len(points))
            return model(points.double()).float()

        return run_attack("square", memory(logits), images, labels, Ball("linf", radius), 10, 0)

    plain, remembered = (
        run(lambda f: f, asked[0]),
        run(lambda f: with_query_cache(f, radius), asked[1]),
    )
    assert 0 < (plain != images).flatten(1).any(1).sum() < 8
    torch.testing.assert_close(remembered, plain, rtol=0, atol=1e-6)
    assert sum(asked[1]) < sum(asked[0]) / 2


def test_square_survives_a_tie_on_every_image():
    tied = with_query_cache(lambda images: torch.zeros(len(images), 3), 0.1)
    images, ball = interior_images(2), Ball("linf", 0.1)
    found = run_attack("square", tied, images, torch.zeros(2, dtype=torch.int64), ball, 3, 0)
    assert found.shape == images.shape and ball.contains(found, images).all()


@pytest.mark.parametrize("classes", [2, 10])
def test_huge_logits_do_not_raise_robust_accuracy(classes):
    result = evaluate(*linear_problem(classes, scale=1e5), preset="apgd")
    assert result["robust"] == 0.5
    assert result["after_attack"]["apgd-ce"] < 0.7
    assert result["autoattack"] is result["autoattack_interval"] is None
    assert "AutoAttack" not in str(result)


@pytest.mark.integration
def test_the_standard_figure_leaves_out_what_only_fast_broke():
    """The nearest class is the least likely one, which the library's attacks do not aim at."""
    model, images, labels, radius = hidden_class_problem()
    result = evaluate(model, images, labels, radius)
    assert result["robust"] == result["after_attack"]["fast"] == 0
    assert result["autoattack"] == result["after_attack"]["square"] > 0
    assert result["autoattack_interval"][1] > result["robust_interval"][1]
    assert np.trace(result["confusion"]["attacked"]) == 0


@pytest.mark.parametrize("workers", [2, 3])
def test_each_image_counts_once_for_any_number_of_workers(workers):
    model, images, labels, radius = linear_problem(3, count=38)
    result = study.evaluate_model(
        model, images, labels, radius, preset="apgd", workers=workers, batch_size=5
    )
    assert (result["images"], result["robust"]) == (38, 0.5)
    assert sum(entry["images"] for entry in result["by_class"].values()) == 38


def test_apgds_curve_is_exact_and_reuses_what_smaller_radii_broke():
    model, images, labels, radius = linear_problem(3)
    radii = [2 * radius, radius / 2]
    settings = EvaluateSettings(epsilon=radius, curve=radii, preset="apgd")
    progress = Evaluation(model, Split(images.numpy(), labels.numpy(), ()), settings, 0).run()
    distance = linear_distance(model, images, labels, "linf").numpy()
    for index, value in enumerate(progress.radii):
        assert (progress.standing(index) == (distance > value)).all()
    assert ((progress.status[1, 0] != Status.UNTRIED) == progress.standing(0)).all()


def test_under_standard_only_fast_runs_at_a_curves_other_radii():
    model, images, labels, radius = linear_problem(2)
    settings = EvaluateSettings(epsilon=radius, curve=[2 * radius, radius / 2])
    evaluation = Evaluation(model, Split(images.numpy(), labels.numpy(), ()), settings, 0)
    shares = []
    progress = evaluation.run(partial(local_workers, count=1), lambda done, _: shares.append(done))
    distance = linear_distance(model, images, labels, "linf").numpy()
    for index, value in enumerate(progress.radii):
        assert (progress.standing(index) == (distance > value)).all()
        assert progress.status[index, :4].any() == (value == radius)
    assert shares[-1] == 1


def skewed(model, bias):
    view = copy.deepcopy(model)
    view[1].bias[0] += bias
    return view


class Noisy(nn.Module):
    """A stand-in for rounding: an error that changes with every pixel, and has no gradient."""

    def __init__(self, model, error):
        super().__init__()
        self.model, self.error = model, error

    def forward(self, images):
        phase = 1e4 * (images.detach().flatten(1) * torch.arange(images[0].numel()).sqrt()).sum(1)
        return self.model(images) + self.error * (phase[:, None] + torch.tensor([0, 3])).sin()


@pytest.mark.parametrize("attack", ["apgd-ce", "apgd-t", "fab-t", "square", "fast"])
@pytest.mark.parametrize(
    ("spoil", "error"), [slow(skewed, -0.03), slow(skewed, 0.03), (Noisy, 0.02)]
)
def test_a_view_cannot_hide_an_image_that_falls_in_float32(attack, spoil, error):
    model, images, labels, radius = linear_problem(2, count=100)
    attacker = Attacker(model, images.numpy(), CPU)
    attacker.view, attacker.view_error = spoil(model, error), abs(error)
    settings = Attack(attack, Ball("linf", radius), 0, 1.0, on_float32=False)
    status = attacker(Batch(settings, np.arange(100), images.numpy(), labels.numpy())).findings
    breakable = linear_distance(model, images, labels, "linf").numpy() <= radius
    assert breakable[status == Status.BROKEN].all()
    assert not breakable[status == Status.HELD].any()
    assert {Status.HELD, Status.DISPUTED} <= set(status)


def test_square_skips_the_view_where_fast_came_close():
    model, images, labels, radius = linear_problem(2, count=4)
    attacker = Attacker(model, images.numpy(), CPU)
    attacker.view = model
    square, shares = Attack("square", Ball("linf", radius / 1000), 0, 1.0, False), [0, 0.2, 0.3, 1]
    batch = Batch(square, np.arange(4), images.numpy(), labels.numpy(), np.array(shares))
    assert attacker(batch).findings.tolist() == 2 * [Status.DISPUTED] + 2 * [Status.HELD]


@pytest.mark.parametrize("preset", ["apgd", "fast"])
def test_disputes_are_settled_in_float32(monkeypatch, preset):
    model, images, labels, radius = linear_problem(2, count=100)
    view = skewed(model, 0.03)
    monkeypatch.setattr("study.evaluation.attacker.rounding_view", lambda *_: (view, 0.03))
    result = evaluate(model, images, labels, radius, preset=preset)
    assert result["float32_reruns"] > 0
    assert result["robust"] == 0.5


@pytest.mark.integration
def test_a_trained_vit_scores_no_higher_than_under_the_reference():
    trainer = small_trainer({"train.epochs": 5, "evaluate.limit": 30})
    while not trainer.finished:
        trainer.advance()
    model, test = trainer.model.requires_grad_(False), trainer.data.test
    images, labels = torch.tensor(test.pixels) / 255, torch.tensor(test.labels)
    _, answers = AutoAttack(model, eps=0.08, seed=0).run_standard_evaluation(images, labels)
    state = torch.get_rng_state()
    result = evaluate(model, images, labels, 0.08)
    assert torch.equal(state, torch.get_rng_state())
    assert 0.1 < result["robust"] < result["clean"]
    assert result["robust"] <= result["autoattack"]
    assert 0 <= (answers == labels).sum() - round(30 * result["autoattack"]) <= 1


class SignsIn(nn.Module):
    """A worker that is given a small batch signs in, and waits for all the others to do so."""

    def __init__(self, model, folder, workers):
        super().__init__()
        self.model, self.folder, self.workers, self.parent = model, folder, workers, os.getpid()

    def forward(self, images):
        if os.getpid() != self.parent and images.requires_grad and len(images) <= 4:
            (self.folder / f"{images.device} {os.getpid()}").touch()
            deadline = time.monotonic() + 60
            while len(list(self.folder.iterdir())) < self.workers:
                assert time.monotonic() < deadline, "A worker was given no batch."
                time.sleep(0.01)
        return self.model(images)


def workers_that_attacked(folder, count):
    model, *problem = linear_problem(10, count=8 * count)
    options = {"preset": "fast", "batch_size": 4, "workers": count}
    assert study.evaluate_model(SignsIn(model, folder, count), *problem, **options)["robust"] == 0.5
    return sorted(path.name.split()[0] for path in folder.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="the workers would be GPUs")
def test_every_process_takes_part(tmp_path):
    assert workers_that_attacked(tmp_path, 3) == 3 * ["cpu"]


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_every_gpu_takes_part(tmp_path):
    count = torch.cuda.device_count()
    assert set(workers_that_attacked(tmp_path, count)) == {f"cuda:{n}" for n in range(count)}


@pytest.mark.gpu
def test_a_linear_models_accuracy_is_exact_on_a_gpu():
    assert evaluate(*linear_problem(10))["robust"] == 0.5


class TestResuming:
    @pytest.fixture
    def start(self, tmp_path):
        model, images, labels, radius = linear_problem(3)

        def start(model=model, images=images, radius=radius, seed=0):
            settings = EvaluateSettings(epsilon=radius, preset="apgd", batch_size=8)
            split = Split(images.numpy(), labels.numpy(), ())
            return Evaluation(model, split, settings, seed, tmp_path)

        start.model, start.images = model, images
        return start

    def test_an_interrupted_evaluation_goes_on(self, start):
        def stop_in_the_last_attack(share, stage):
            if (first.progress.status[0, 1] != Status.UNTRIED).any():
                raise KeyboardInterrupt

        first = start()
        with suppress(KeyboardInterrupt):
            first.run(partial(local_workers, count=1), stop_in_the_last_attack)
        second, stages = start(), set()
        assert (second.progress.status == first.progress.status).all()
        progress = second.run(on_progress=lambda share, stage: stages.add(stage))
        assert stages == {"apgd-t"}
        assert progress.standing(0).mean() == 0.5
        assert start().run(open_workers=None).standing(0).mean() == 0.5

    def test_progress_for_anything_else_is_not_reused(self, start):
        start().run()
        other = copy.deepcopy(start.model)
        other[1].weight[0, 0] += 1e-7
        changed = start.images.clone()
        changed[7, 0, 0, 0] += 0.01
        for evaluation in (start(other), start(images=changed), start(radius=0.2), start(seed=1)):
            assert (evaluation.progress.clean == -1).all()

    def test_nor_for_the_same_weights_in_other_code(self, start):
        start(Preprocessed(start.model, lambda x: x)).run()
        assert (start(Preprocessed(start.model, lambda x: x)).progress.clean >= 0).all()
        assert (start(Preprocessed(start.model, lambda x: 1 - x)).progress.clean == -1).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, y: (x * 255, y, 0.1), r"in \[0, 1\]"),
        (lambda x, y: (x[:0], y[:0], 0.1), "above 0"),
        (lambda x, y: (x, y + 5, 0.1), "labels go up to"),
        (lambda x, y: (x[:, :, :5], y, 0.1), "cannot take"),
        (lambda x, y: (x, y, 8), "8/255"),
    ],
)
def test_bad_input_is_a_value_error(change, words):
    model, images, labels, _ = linear_problem(3)
    with pytest.raises(ValueError, match=words):
        evaluate(model, *change(images, labels))
