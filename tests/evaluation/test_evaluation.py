import copy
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
from tests.helpers import CPU, interior_images, linear_distance, linear_model, small_trainer

evaluate = partial(study.evaluate_model, workers=1)


def linear_problem(classes, norm="linf", count=40, scale=1.0):
    """A model, its images and labels, and a radius at which exactly half of them are robust."""
    model, images = linear_model(classes, scale=scale), interior_images(count)
    labels = model(images).argmax(1)
    return model, images, labels, linear_distance(model, images, labels, norm).quantile(0.5).item()


@pytest.mark.parametrize(("classes", "norm"), [(2, "linf"), (3, "linf"), (5, "l2"), (10, "linf")])
def test_a_linear_models_accuracy_is_exact(classes, norm):
    result = evaluate(*linear_problem(classes, norm), norm=norm)
    assert (result["clean"], result["robust"], result["method"]) == (1, 0.5, "AutoAttack")
    assert result["attacks"] == ["apgd-ce", "apgd-t", "fab-t", "square"]
    assert any("margin" in note for note in result["adaptations"]) == (classes < 4)
    assert not result["warnings"]
    assert np.trace(result["confusion"]["attacked"]) == 20
    assert np.sum(result["confusion"]["attacked"]) == result["images"] == 40


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("attack", ["apgd-ce", "apgd-t", "fab-t", "square"])
def test_each_attack_returns_the_librarys_own_points(attack, norm):
    model, images, labels, radius = linear_problem(10, norm, count=8)
    ours = run_attack(attack, model, images, labels, Ball(norm, 3 * radius), 10, seed=1)
    suite = AutoAttack(model, norm=norm.capitalize(), eps=3 * radius, seed=1)
    suite.attacks_to_run = [attack]
    assert not torch.equal(ours, images)
    torch.testing.assert_close(ours, suite.run_standard_evaluation(images, labels)[0])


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
    assert "autoattack" not in str({**result, "versions": ""}).lower()


class Masked(nn.Module):
    def __init__(self, model, mask):
        super().__init__()
        self.model, self.mask = model, mask

    def forward(self, images):
        return self.model(self.mask(images))


@pytest.mark.parametrize("mask", [lambda x: (x * 255).round() / 255, torch.Tensor.detach])
def test_masked_gradients_are_reported(mask):
    model, images, labels, radius = linear_problem(2)
    result = evaluate(Masked(model, mask), images, labels, 3 * radius)
    assert result["gradients_masked"]
    assert result["robust"] < result["after_attack"]["fab-t"] - 0.2


def test_a_random_model_is_reported():
    model, images, labels, _ = linear_problem(2)
    noisy = Masked(model, lambda x: x + 0.01 * torch.randn_like(x))
    assert "random" in evaluate(noisy, images, labels, 0.2, preset="apgd")["warnings"][0]


@pytest.mark.parametrize("workers", [2, 3])
def test_each_image_counts_once_for_any_number_of_workers(workers):
    model, images, labels, radius = linear_problem(3, count=38)
    result = study.evaluate_model(
        model, images, labels, radius, preset="apgd", workers=workers, batch_size=5
    )
    assert (result["images"], result["robust"]) == (38, 0.5)
    assert sum(entry["images"] for entry in result["by_class"].values()) == 38


def test_the_curve_is_exact_and_reuses_what_smaller_radii_broke():
    model, images, labels, radius = linear_problem(3)
    radii = [2 * radius, radius / 2]
    settings = EvaluateSettings(epsilon=radius, curve=radii, preset="apgd")
    progress = Evaluation(model, Split(images.numpy(), labels.numpy(), ()), settings, 0).run()
    distance = linear_distance(model, images, labels, "linf").numpy()
    for index, value in enumerate(progress.radii):
        assert (progress.standing(index) == (distance > value)).all()
    assert ((progress.status[1, 0] != Status.UNTRIED) == progress.standing(0)).all()


@pytest.mark.parametrize("attack", ["apgd-ce", "fab-t"])
@pytest.mark.parametrize("bias", [-0.03, 0.03])
def test_a_view_that_errs_either_way_cannot_hide_a_broken_image(attack, bias):
    model, images, labels, radius = linear_problem(2, count=200)
    attacker = Attacker(model, images.numpy(), CPU)
    attacker.view, attacker.view_error = copy.deepcopy(model), abs(bias)
    attacker.view[1].bias[0] += bias
    settings = Attack(attack, Ball("linf", radius), 0, 1.0, on_float32=False)
    status = attacker(Batch(settings, np.arange(200), images.numpy(), labels.numpy())).findings
    breakable = linear_distance(model, images, labels, "linf").numpy() <= radius
    assert breakable[status == Status.BROKEN].all()
    assert (status == Status.DISPUTED).any()
    wrong_in_view = (attacker.view(images).argmax(1) != labels).numpy()
    assert wrong_in_view.any() and (status[wrong_in_view] != Status.HELD).all()
    if attack == "apgd-ce":
        assert not breakable[status == Status.HELD].any()


def test_disputes_are_settled_on_the_float32_model(monkeypatch):
    model, images, labels, radius = linear_problem(2, count=100)
    skewed = copy.deepcopy(model)
    skewed[1].bias[0] += 0.03
    monkeypatch.setattr("study.evaluation.attacker._faithful_view", lambda *_: (skewed, 0.03))
    result = evaluate(model, images, labels, radius, preset="apgd")
    assert result["float32_reruns"] > 0
    assert result["robust"] == 0.5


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
    assert 0 <= (answers == labels).sum() - round(30 * result["robust"]) <= 1


@pytest.mark.gpu
def test_every_gpu_takes_part():
    assert study.evaluate_model(*linear_problem(10))["robust"] == 0.5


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
        start(Masked(start.model, lambda x: x)).run()
        assert (start(Masked(start.model, lambda x: x)).progress.clean >= 0).all()
        assert (start(Masked(start.model, lambda x: 1 - x)).progress.clean == -1).all()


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
