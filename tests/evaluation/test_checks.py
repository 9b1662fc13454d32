import collections
import threading
import types

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

import study
from study.data.splits import Split
from study.errors import InputError
from study.evaluation.accuracy_check import Advice, check_accuracy
from study.evaluation.checks import check_model
from tests.helpers import interior_images, linear_distance, linear_model


class Around(nn.Module):
    def __init__(self, net, rule):
        super().__init__()
        self.net, self.rule = net, rule

    def forward(self, images):
        return self.rule(self.net, images)


def check(model, side=6, count=16):
    pixels = np.random.default_rng(0).integers(0, 256, (count, 3, side, side), np.uint8)
    return check_model(model, pixels, Split(pixels, np.arange(count) % 2, ()))


def relu_net(classes=5):
    net = nn.Sequential(nn.Flatten(), nn.Linear(108, 64), nn.ReLU(), nn.Linear(64, classes))
    with torch.no_grad():
        net[1].bias.copy_(-0.5 * net[1].weight.sum(1))
        net[3].weight *= 30
    return net


def rounded(images):
    return (images * 255).round() / 255


def by_chance(net, images):
    return net(images.flip(3) if torch.rand(()) < 0.5 else images)


FAULTS = {
    "softmax": (lambda n, x: n(x).softmax(1), "softmax"),
    "flattened softmax": (lambda n, x: (n(x) / 50).softmax(1), "softmax"),
    "sharpened softmax": (lambda n, x: (20 * n(x)).softmax(1), "softmax"),
    "percentages": (lambda n, x: 100 * n(x).softmax(1), "softmax"),
    "one-hot": (lambda n, x: F.one_hot(n(x).argmax(1), 5).float(), "one-hot"),
    "labels": (lambda n, x: n(x).argmax(1), "labels"),
    "sigmoids": (lambda n, x: n(x).sigmoid(), "sigmoid"),
    "scaled sigmoids": (lambda n, x: 10 * n(x).sigmoid() - 5, "sigmoid"),
    "a softmax by hand": (lambda n, x: n(x).exp() / n(x).exp().sum(1, keepdim=True), "softmax"),
    "one-hot with a leak": (lambda n, x: F.one_hot(n(x).argmax(1), 5) + 1e-4 * n(x), "gradient"),
    "tanh": (lambda n, x: (30 * n(x)).tanh(), "clipped"),
    "floored logarithm": (lambda n, x: ((50 * n(x)).softmax(1) + 1e-8).log(), "clipped"),
    "no_grad": (lambda n, x: n[-1](torch.no_grad()(n[:-1])(x)), "No gradient"),
    "detach": (lambda n, x: n(x.detach()), "No gradient"),
    "numpy": (lambda n, x: n(torch.tensor(x.numpy())), "no gradient"),
    "rounding": (lambda n, x: n(rounded(x)), "No gradient"),
    "rounding with a leak": (lambda n, x: n(rounded(x) + 1e-3 * x), "misses"),
    "a detached branch": (lambda n, x: n(x) + 0.3 * n(x.flip(2)).detach(), "misses"),
    "a rounded channel": (lambda n, x: n(torch.cat([x[:, :2], rounded(x[:, 2:])], 1)), "misses"),
    "a coarse branch": (lambda n, x: n(x) + n((x * 4).round().flip(2) / 4), "misses"),
    "a reversed gradient": (lambda n, x: n(2 * x.detach() - x), "misses"),
    "a root of zero": (lambda n, x: n(x + (x - x).sqrt()), "NaN"),
    "noise": (lambda n, x: n(x + 0.001 * torch.randn_like(x)), "random"),
    "a coin": (by_chance, "random"),
    "the batch's mean": (lambda n, x: n(x - x.mean(0) + 0.5), "batch"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_model_that_would_mislead_the_attacks_is_refused(fault):
    rule, words = FAULTS[fault]
    with pytest.raises(InputError, match=words):
        check(Around(relu_net(), rule))


def test_one_hot_answers_are_refused_on_a_single_image():
    with pytest.raises(InputError, match="one-hot"):
        check(Around(relu_net(), FAULTS["one-hot"][0]), count=1)


SOUND = {
    "log-probabilities": lambda n, x: (20 * n(x)).log_softmax(1),
    "gated logits": lambda n, x: n(x) * x.mean((1, 2, 3))[:, None].sigmoid(),
    "huge logits": lambda n, x: 1e5 * n(x),
    "tiny logits": lambda n, x: 1e-6 * n(x),
    "offset logits": lambda n, x: n(x) + 1000,
    "a detached shift": lambda n, x: n(x) - n(x).amax(1, keepdim=True).detach(),
    "a class switched off": lambda n, x: n(x).index_fill(1, torch.tensor([0]), -1e9),
    "rounding that lets the gradient through": lambda n, x: n(x + (rounded(x) - x).detach()),
    "bfloat16": lambda n, x: n(x).bfloat16().float(),
    "a constant": lambda n, x: torch.tensor([[0.0, 1.0]]).expand(len(x), -1),
    "logits that sum to one": lambda n, x: torch.stack([x[:, 0, 0, 0], 1 - x[:, 0, 0, 0]], 1),
}


@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_model_passes(kind, count):
    probe = check(Around(relu_net(), SOUND[kind]), count=count)
    assert len(probe) == min(2, count)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_untrained_convolutional_networks_pass(name):
    assert check(timm.create_model(name, num_classes=2), side=32).shape == (2, 2)


def test_a_pretrained_vit_passes(vit):
    assert check(vit, side=16).shape == (2, 5)


def problem():
    """A linear model, and a radius within which exactly half of the images can be broken."""
    model, images = linear_model(3), interior_images(20)
    labels = model(images).argmax(1)
    return (
        model,
        images,
        labels,
        linear_distance(model, images, labels, "linf").quantile(0.5).item(),
    )


def robust(model, *rest):
    return study.evaluate_model(model, *rest, preset="apgd", workers=1)["robust"]


def with_a_lock(net):
    model = Around(nn.Sequential(net, nn.Dropout()), lambda n, x: n(x))
    model.state = {"lock": threading.Lock()}
    model.last_output = torch.ones(1, requires_grad=True) * 2
    return model


Output = collections.namedtuple("Output", "features logits")
MODULES = {
    "traced": lambda net: torch.jit.trace(net, interior_images(2)),
    "scripted": torch.jit.script,
    "with a lock": with_a_lock,
    "tuple": lambda net: Around(net, lambda n, x: (n(x), x.flatten(1))),
    "features first": lambda net: Around(net, lambda n, x: (x.flatten(1), n(x))),
    "in place": lambda net: Around(net, lambda n, x: n(x.mul_(2) / 2)),
    "named tuple": lambda net: Around(net, lambda n, x: Output(x.flatten(1), n(x))),
    "dict": lambda net: Around(net, lambda n, x: {"loss": None, "scores": n(x)}),
    "object": lambda net: Around(net, lambda n, x: types.SimpleNamespace(logits=n(x))),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", MODULES)
def test_any_module_gets_the_exact_figure_and_is_left_as_it_was(kind):
    net, *rest = problem()
    model = MODULES[kind](net.requires_grad_()).train()
    assert robust(model, *rest) == 0.5
    assert all(part.training for part in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(mode):
    net, images, labels, radius = problem()
    with mode():
        made_inside = nn.Sequential(*linear_model(3), nn.BatchNorm1d(3))
        made_inside[1].load_state_dict(net[1].state_dict())
        assert robust(made_inside, images.clone(), labels.clone(), radius) == 0.5


def test_a_clamp_on_black_pixels_does_not_raise_the_figure():
    net, images = linear_model(3), torch.rand(20, 3, 6, 6).round()
    problem = images, net(images).argmax(1), 0.08
    clamped = Around(net, lambda n, x: n(1 - (1 - x.relu()).relu()))
    assert 0 < robust(clamped, *problem) == robust(net, *problem) < 1


def test_random_labels_stop_an_evaluation():
    net, images = linear_model(10), interior_images(60)
    with pytest.raises(ValueError, match="near chance"):
        robust(net, images, torch.randint(10, (60,)), 0.01)


def judge(answers, labels, names):
    """Each image is its answer as a one-hot vector, which the model passes on."""
    pixels = np.eye(len(names), dtype=np.float32)[answers][..., None, None]
    check_accuracy(nn.Flatten(), Split(pixels, labels, ()), list(names), Advice("", ""))


def answers_with(accuracy, labels, classes, seed=0):
    random = np.random.default_rng(seed)
    wrong = (labels + random.integers(1, classes, len(labels))) % classes
    return np.where(random.random(len(labels)) < accuracy, labels, wrong)


@pytest.mark.parametrize(
    ("names", "order", "words"),
    [
        (sorted(map(str, range(12))), [0, 1, 10, 11, *range(2, 10)], "numeric"),
        (["Cat", "ant", "bee", "dog", "eel"], [2, 0, 1, 3, 4], "regard to case"),
        ("abcdef", [0, 4, 2, 3, 1, 5], "b as logit 4, e as logit 1"),
    ],
)
def test_a_far_better_order_is_named(names, order, words):
    labels = np.arange(120) % len(names)
    with pytest.raises(InputError, match=words):
        judge(np.array(order)[answers_with(0.85, labels, len(names))], labels, names)


@pytest.mark.parametrize(
    ("sizes", "classes", "accuracy"),
    [
        ([1, 1], 2, 0.5),
        ([200, 200], 2, 0.65),
        ([10] * 10, 10, 0.3),
        ([300, 3], 2, 0.9),
        ([40], 10, 0.6),
        ([1] * 100, 1000, 0.15),
    ],
)
def test_weak_models_and_odd_samples_are_not_refused(sizes, classes, accuracy):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    for seed in range(20):
        judge(answers_with(accuracy, labels, classes, seed), labels, padded_numbers(classes))


def padded_numbers(classes):
    return [f"{number:04}" for number in range(classes)]


def test_always_giving_the_commonest_class_is_chance():
    labels = np.repeat([0, 1], [450, 50])
    with pytest.raises(InputError, match="near chance"):
        judge((np.arange(500) == 7).astype(int), labels, "ab")
