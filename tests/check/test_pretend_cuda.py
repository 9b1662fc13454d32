"""The CUDA branches, on tensors that pretend. Planted bugs show what that would catch."""

import inspect
import textwrap

import numpy as np
import pytest
import torch

from study.check import correctness, problems
from study.check.findings import Failed, NotUsed
from study.data.batches import Batches
from study.evaluation.attacker import Attack, Attacker, Batch
from study.logs import notes_to
from study.models import gpus, hardware, memory
from study.models.fast import graphed, tuning
from study.models.fast.view import FastView
from study.robust import margin_attack
from study.robust.threat import Ball
from study.training import validation
from study.training.distributed import WorkerGroup
from study.training.step import Updater
from study.training.trainer import Trainer
from tests.pretend_cuda import GPU, pretend_cuda

SHORT = {"train.epochs": 1, "train.batch_size": 96, "train.attack_steps": 1}
METHODS = {"train.loss": "trades", "train.awp": 0.01, "train.s2o": 0.2, "train.mixup": 0.4}
METHODS |= {"train.optimizer": "muon", "evaluate.norm": "l2", "train.micro_batch": 50}
METHODS |= {"data.augment": "crop_flip", "train.prior": "pretrained", "train.linear_probe": True}
THREADED_LOADER = {"train.randaugment": 9, "train.cutmix": 1, "data.augment": "resized_crop_flip"}


def trainer_on(device=GPU, changes=None):
    return problems.new_trainer(WorkerGroup(device), SHORT | (changes or {}))


def a_step():
    trainer_on().take_step()


def a_step_without_waiting(changes=None):
    trainer = trainer_on(changes=changes)
    trainer.take_step()
    with graphed.refusing_to_wait():
        trainer.take_step()


def validating():
    trainer = trainer_on()
    images = problems.patterns(8, 0)
    trainer.model.head.bias.data[0] = 0.3  # So that some images are right, and are attacked.
    trainer._validate(images, Ball("linf", 0.02))


def resuming():
    first, second, saved = trainer_on(), trainer_on(), []
    first.save(saved.append)
    second.resume(saved[0])
    second.take_step()


def an_attack():
    pixels = problems.pixels(2, 0)
    attacker = Attacker(problems.new_model(problems.VIT), pixels, GPU)
    assert correctness._broken(attacker, "apgd-ce", 0.3, pixels).all()


def graphs():
    correctness.cuda_graphs(GPU)


def on_the_second_gpu():
    trainer_on(torch.device("cuda", 1)).take_step()


PLANTED = [
    (Batches._sent, ".to(self.device, non_blocking=True)", "", a_step, "same device"),
    (Updater.__init__, "Generator(group.device)", "Generator()", a_step, "same device"),
    (Ball.uniform, "device = generator.device", "device = 'cpu'", a_step, "generator"),
    (Updater.step, "return values", "return values.cpu()", a_step_without_waiting, "synchroniz"),
    (Batches._sent, ".to(self.device,", ".to('cuda',", on_the_second_gpu, "same device"),
    (validation.validate, ", device=group.device", "", validating, "same device"),
    (WorkerGroup.sum, ".cpu()", "", validating, "numpy"),
    (margin_attack.descend, ", device=images.device", "", validating, "indices"),
    (Trainer.load_state_dict, ".to(self.group.device)", "", resuming, "same device"),
    (Attacker._attack, "status.cpu()", "status", an_attack, "numpy"),
    (graphed.Graphed.replay_forward, "self.images.detach().copy_(images)", "", graphs, "off"),
    (FastView.refresh, "torch._foreach_copy_(copies, originals)", "pass", graphs, "off"),
    (FastView._logits, "= len(images)", "= len(images.nonzero())", graphs, "synchroniz"),
]


@pytest.mark.parametrize("scenario", dict.fromkeys(case[3] for case in PLANTED))
def test_the_code_as_it_is_passes(scenario):
    with pretend_cuda(count=2):
        scenario()


@pytest.mark.parametrize(("function", "old", "new", "scenario", "error"), PLANTED)
def test_a_planted_bug_is_caught(monkeypatch, function, old, new, scenario, error):
    function, names = inspect.unwrap(function), {}
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    exec(source.replace(old, new), function.__globals__, names)
    monkeypatch.setattr(function, "__code__", inspect.unwrap(names[function.__name__]).__code__)
    caught = (RuntimeError, TypeError, Failed, NotUsed)
    with pretend_cuda(count=2), pytest.raises(caught, match=error):
        scenario()


@pytest.mark.parametrize("changes", [METHODS, THREADED_LOADER])
def test_no_method_makes_a_step_wait(changes):
    with pretend_cuda():
        a_step_without_waiting(changes)


@pytest.mark.integration
@pytest.mark.parametrize("capability", [(9, 0), (7, 5)])
def test_the_commands_checks_pass(capability):
    with pretend_cuda(capability):
        assert hardware.best_device() == GPU
        correctness.lean_pass(GPU)
        for architecture in (problems.VIT, problems.CONVNET):
            correctness.low_precision(architecture, GPU)
        every = ("memory", "resuming", "attacks", "exact_answer") if capability[0] > 7 else ()
        for name in ("cuda_graphs", "training", *every):
            getattr(correctness, name)(GPU)
        problems.finished(trainer_on(changes=METHODS | {"evaluate.layer_trh": 2}))


def test_shrinking_batches_meet_few_sizes_and_never_cudnn():
    with pretend_cuda() as cuda:
        model = problems.new_model(problems.VIT).to(GPU)
        images = torch.rand(60, 3, 16, 16, device=GPU)
        limited = memory.within(FastView(model, images), 60)
        assert all(len(limited(images[:count])) == count for count in range(1, 61, 3))
    assert cuda.attention == {(size, False) for size in (8, 16, 24, 32, 40, 48, 56, 60)}


def test_a_graph_gives_each_call_its_own_gradient():
    with pretend_cuda():
        model, images = correctness._model_and_images(problems.VIT, GPU)
        view = FastView(model, images)
        gradients = []
        for each in (view, graphed.Graphed(view, images)):
            points = [x.clone().requires_grad_() for x in (images, 1 - images, images[:3])]
            total = sum(each(x).square().sum() for x in points)
            gradients.append([g.cpu() for g in torch.autograd.grad(total, points)])
    torch.testing.assert_close(*gradients)


def quicker_with_graphs(model, sample, weights):
    return 0.001 if isinstance(model, graphed.Graphed) else 0.002


@pytest.mark.parametrize("changes", [{}, METHODS | {"train.micro_batch": 3, "train.swa": 0.5}])
def test_a_graphed_training_pass_leaves_the_same_weights(monkeypatch, changes):
    monkeypatch.setattr(tuning, "seconds_per_pass", quicker_with_graphs)
    changes, weights = changes | {"train.batch_size": 8, "train.epochs": 30}, []
    with pretend_cuda():
        for wanted in (False, None):
            trainer = trainer_on(changes=changes | {"train.compile": wanted})
            for _ in range(3):
                trainer.take_step()
            weights.append([weight.detach().cpu() for weight in trainer.model.parameters()])
    assert isinstance(trainer.updater.gradients.own_pass.path.model, graphed.Graphed)
    torch.testing.assert_close(*weights)


def test_only_small_batches_that_recur_get_graphs_and_the_attack_finds_the_same(monkeypatch):
    monkeypatch.setattr(tuning, "seconds_per_pass", quicker_with_graphs)
    pixels, rows, found = problems.pixels(3, 0), np.arange(3), []
    with pretend_cuda():
        for room in (16, 1024):
            attacker = Attacker(problems.new_model(problems.VIT), pixels, GPU)
            attacker.room, labels = room, attacker(Batch(None, rows, pixels, 0 * rows)).predictions
            attack = Attack("apgd-ce", Ball("linf", 0.3), 0, 1, False)
            found.append(attacker(Batch(attack, rows, pixels, labels)).examples)
            assert [size for _, size in attacker.graphs.graphs] == [3] * (room > 16)
    assert found[0]
    torch.testing.assert_close(*found)


class Wrong(graphed.Graphed):
    def __call__(self, images):
        return -super().__call__(images)


class FailsLater(graphed.Graphed):
    calls = 0

    def __call__(self, images):
        self.calls += 1
        if self.calls > 1:
            raise RuntimeError("a driver's fault")
        return super().__call__(images)


@pytest.mark.parametrize(
    ("fast_path", "seconds", "said"),
    [
        (graphed.Graphed, 0.5, "uses CUDA graphs"),
        (graphed.Graphed, 1, "without CUDA graphs: it is no faster"),
        (Wrong, 0.5, "without CUDA graphs: logits off"),
        (FailsLater, 0.5, "gives up its fast path: RuntimeError: a driver's fault"),
        (None, 0.5, "without CUDA graphs: TypeError"),
    ],
)
def test_a_fast_path_is_kept_only_if_it_agrees_and_is_faster(monkeypatch, fast_path, seconds, said):
    def clock(model, sample, weights):
        return (seconds if isinstance(model, graphed.Graphed) else 1) / 1000

    monkeypatch.setattr(tuning, "seconds_per_pass", clock)
    monkeypatch.setattr(tuning, "Graphed", fast_path)
    notes, size = [], {"train.batch_size": 8, "train.attack_steps": 1}
    with pretend_cuda(), notes_to(notes.append):
        long = {"train.epochs": 30, "train.learning_rate_warmup": 0, "train.epsilon_warmup": 0}
        tuned, plain = (
            trainer_on(changes=size | long | more) for more in ({}, {"train.compile": False})
        )
        terms = [(each.take_step() + each.take_step()).cpu() for each in (tuned, plain)]
    torch.testing.assert_close(*terms)
    assert said in [note for note in notes if "attack" in note][-1]
    assert (tuned.updater.attacker.path.model is not tuned.updater.view) == ("uses" in said)


def test_float16_scales_its_gradients_and_lowers_the_scale_on_overflow():
    def gradient(capability, head):
        with pretend_cuda(capability):
            trainer = trainer_on(changes={"train.batch_size": 8, "train.gamma": 0})
            trainer.model.head.weight.data *= head
            trainer.updater.view.refresh()
            images = hardware.to_images(problems.pixels(8, 0), GPU).requires_grad_()
            (by_pixel,) = torch.autograd.grad(1e-9 * trainer.updater.view(images).sum(), images)
            gradients, labels = trainer.updater.gradients, torch.arange(8, device=GPU) % 4
            gradients((images, images, labels), 8, lambda: False)
            by_weight = trainer.model.net.blocks[0].mlp.fc1.weight.grad
            return [g.cpu().flatten().double() for g in (by_pixel, by_weight)], gradients.scale

    for head in (1e-3, 300):
        (exact, _), (halved, scale) = (gradient(c, head) for c in ((6, 0), (7, 5)))
        assert (halved[1] - exact[1]).norm() < 0.02 * exact[1].norm()
        if head < 1:
            assert (halved[0] - exact[0]).norm() < 0.05 * exact[0].norm()
        assert (scale < 2**15) == (head > 1)


def test_a_model_that_overflows_float16_later_goes_on_in_float32():
    notes = []
    with pretend_cuda((7, 5)), notes_to(notes.append):
        trainer = trainer_on(changes={"train.batch_size": 8})
        pixels = problems.pixels(2, 0)
        attacker = Attacker(trainer.model, pixels, GPU)
        assert trainer.updater.view.dtype == attacker.view.dtype == torch.float16
        for model in (trainer.model, attacker.view.model):
            model.net.blocks[0].mlp.fc2.bias.data[0] += 1e5
        assert correctness._broken(attacker, "fast", 0.3, pixels).all() and attacker.view is None
        assert trainer.take_step().isfinite().all()
        trainer._validate(problems.patterns(4, 0), Ball("linf", 0.01))
    assert trainer.updater.view.dtype == trainer.updater.gradients.own_pass.dtype == torch.float32
    assert len(notes) == 3


def test_batches_follow_the_model_and_the_free_memory():
    def room(depth, free):
        architecture = problems.Architecture("test_vit", 16, 4, depth)
        with pretend_cuda() as cuda:
            cuda.free_bytes = free
            return memory.images_that_fit(*correctness._model_and_images(architecture, GPU))

    assert room(1, 1 << 28) == 4 * room(1, 1 << 26) >= 16 * room(6, 1 << 26) > 16


def test_a_gpu_counts_only_if_a_kernel_runs_on_it(monkeypatch):
    def ones(*shape, device):
        if device.index == 0:
            raise RuntimeError("CUDA error: no kernel image is available")
        return torch.full(shape, 1.0, device=device)

    notes = []
    with pretend_cuda(count=2), notes_to(notes.append):
        monkeypatch.setattr(torch, "ones", ones)
        assert hardware.best_device() == torch.device("cuda", 1)
        assert len(notes) == 1 and "GPU 0 is not used" in notes[0] and "no kernel" in notes[0]
        gpus.why_unusable.cache_clear()
        monkeypatch.setattr("platform.system", lambda: "Darwin")
        monkeypatch.setattr("platform.machine", lambda: "arm64")
        assert hardware.best_device().type == "cpu" and "Apple" in notes[-1]
