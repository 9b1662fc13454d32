import copy
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.multiprocessing
import torch.nn.functional as F

from study.errors import Diverged, StudyError
from study.robust.scores import class_mean, is_collapsed, wilson_interval
from study.robust.threat import Ball
from study.training.distributed import WorkerGroup
from study.training.epochs import best_epoch, robustness_collapse
from study.training.inputs import Inputs
from study.training.step import Updater
from study.training.timing import peak_tensor_bytes
from study.training.validation import validate
from tests.helpers import CPU, curve, small_space, small_trainer

WHOLE_OBJECTIVE = {"train.gamma": 0.01, "train.sigma": 0.1, "train.attack_steps": 2}
RECIPES = {"train.mixup": 0.4, "train.cutmix": 1, "train.randaugment": 5, "data.balance": True}
RECIPES |= {"train.attack": "n_fgsm", "train.label_smoothing": 0.1, "train.prior": "pretrained"}
# Other shapes round differently, which can turn the attack's step on a pixel with no gradient.
A_FLIPPED_SIGN = {"rtol": 1e-4, "atol": 1e-4}
LESS_MEMORY = {"train.micro_batch": 3, "train.checkpoint_activations": True}
BASELINES = {"train.swa": 0.9, "train.awp": 0.01, "train.s2o": 0.2}
ONE_PLAIN_STEP = {
    "train.optimizer": "sgd",
    "train.learning_rate": 0.1,
    "train.learning_rate_warmup": 0,
    "train.epsilon_warmup": 0,
    "train.clip_norm": 0,
}


def finish(trainer):
    while not trainer.finished:
        trainer.advance()
    return trainer


@pytest.mark.parametrize(("prior", "smoothing"), [("zero", 0), ("pretrained", 0.2)])
def test_a_step_descends_the_whole_objective(vit, prior, smoothing):
    changes = {"train.epsilon": 0, "train.prior": prior, "train.label_smoothing": smoothing}
    settings = small_space(WHOLE_OBJECTIVE | ONE_PLAIN_STEP | changes).base
    updater = Updater(vit, settings, WorkerGroup(CPU), 10, torch.float32)
    centre = {
        name: weight.detach().clone() * (prior == "pretrained" and not name.startswith("head"))
        for name, weight in vit.net.named_parameters()
    }
    for weight in vit.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    images, labels, reference = torch.rand(4, 3, 16, 16), torch.arange(4), copy.deepcopy(vit)
    distance = updater.prior.squared_distance()
    updater.step(0, images, labels, 4)

    net = reference.net
    features = net.forward_head(net.forward_features(2 * images - 1), pre_logits=True)
    p = net.head(features).softmax(1)
    trh = ((features.square().sum(1) + 1) * (1 - p.square().sum(1))).mean()
    norm = sum((weight - centre[name]).square().sum() for name, weight in net.named_parameters())
    torch.testing.assert_close(distance, norm, rtol=1e-4, atol=0)
    entropy = (1 - smoothing) * F.nll_loss(p.log(), labels) - smoothing * p.log().mean()
    (entropy + 0.01 * norm + 0.1**2 / 2 * trh).backward()
    for after, before in zip(vit.parameters(), net.parameters(), strict=True):
        torch.testing.assert_close((before - after) / 0.1, before.grad, rtol=1e-3, atol=2e-4)


def test_clipping_bounds_the_whole_gradient(vit):
    settings = small_space(WHOLE_OBJECTIVE | ONE_PLAIN_STEP | {"train.clip_norm": 0.5}).base
    before = torch.nn.utils.parameters_to_vector(vit.parameters())
    Updater(vit, settings, WorkerGroup(CPU), 10).step(
        0, torch.rand(4, 3, 16, 16), torch.arange(4), 4
    )
    moved = torch.nn.utils.parameters_to_vector(vit.parameters()) - before
    assert moved.double().norm().item() == pytest.approx(0.1 * 0.5, rel=1e-2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"train.loss": "trades", "data.augment": "none"},
        {"evaluate.norm": "l2", "evaluate.epsilon": 0.3, "train.loss": "trades"},
        {"evaluate.norm": "l2", "evaluate.epsilon": 0.3, "train.optimizer": "sgd"}
        | {"train.learning_rate": 0.2},
    ],
)
def test_training_learns_the_digits(changes, device):
    group = WorkerGroup(torch.device(device))
    trainer = finish(small_trainer(changes | {"train.epochs": 6, "train.sigma": 0.02}, group))
    assert trainer.best.val_clean > 0.55
    assert trainer.best.val_clean > trainer.best.val_robust > 0.3
    assert trainer.best.trh_term == pytest.approx(0.02**2 / 2 * trainer.best.trh)


def test_the_penalty_lowers_the_trace():
    plain, penalised = (finish(small_trainer({"train.sigma": s})).history[-1] for s in (0, 0.2))
    assert penalised.trh < 0.7 * plain.trh


def test_the_kept_weights_are_the_best_epochs():
    trainer = small_trainer()
    trainer.advance()
    trainer.advance()
    with torch.no_grad():
        trainer.model.head.weight.neg_().mul_(50)
    trainer.advance()
    assert trainer.best.epoch == 2
    trainer.model.load_state_dict(trainer.best_weights)
    trainer.updater.view.refresh()
    ball = Ball("linf", 0.05)
    scores = validate(trainer.model, trainer.updater.view, trainer.data.val, ball, trainer.group)
    assert scores.items() <= vars(trainer.best).items()


@pytest.mark.parametrize(
    "changes",
    [
        RECIPES | {"data.augment": "crop_flip"},
        BASELINES,
        BASELINES | {"train.loss": "trades"},
        {"model.name": "test_resnet", "model.depth": None},
    ],
)
def test_resuming_at_any_checkpoint_gives_the_same_weights(changes):
    changes = changes | WHOLE_OBJECTIVE | {"train.epochs": 2}
    undisturbed, trainer, stops = finish(small_trainer(changes)), small_trainer(changes), []
    while not trainer.finished:
        trainer.advance(seconds=0)
        stops.append(trainer.step)
        torch.save(trainer.state_dict(), saved := io.BytesIO())
        torch.rand(3)
        trainer = small_trainer(changes)
        trainer.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    assert stops == [10, 20, 30, 40]
    torch.testing.assert_close(trainer.best_weights, undisturbed.best_weights, rtol=0, atol=0)
    assert trainer.history[-1].robust_loss == undisturbed.history[-1].robust_loss


@pytest.mark.parametrize("key", ["train.learning_rate", "train.sigma"])
def test_divergence_names_the_setting_to_blame(key):
    with pytest.raises(Diverged, match=key):
        small_trainer({key: 1e30}).advance()


def each_recipe(group, more=None):
    # TRADES' own start has next to no gradient, so there a CPU's rounding would decide the signs.
    return [
        two_steps(loss | extra | (more or {}), group)
        for loss in ({"train.loss": "at"}, {"train.loss": "trades", "train.attack": "n_fgsm"})
        for extra in ({}, BASELINES, BASELINES | RECIPES)
    ]


def two_steps(recipe, group):
    changes = WHOLE_OBJECTIVE | ONE_PLAIN_STEP | recipe | {"train.batch_size": 7}
    trainer = small_trainer(changes | {"data.augment": "crop", "data.val_limit": 33}, group)
    model = trainer.model = copy.deepcopy(trainer.model)
    trainer.updater = Updater(model, trainer.settings, group, trainer.steps, torch.float32)
    scores = validate(model, trainer.updater.view, trainer.data.val, Ball("linf", 0.001), group)
    terms = group.sum(trainer.take_step() + trainer.take_step())
    return model.state_dict(), terms, scores


def as_worker(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    group = WorkerGroup(CPU, rank, 2)
    torch.save((each_recipe(group), each_recipe(group, LESS_MEMORY)), folder / f"{rank}.pt")
    trainer = small_trainer(group=group)
    with pytest.raises(StudyError, match="different steps"):
        trainer.resume(trainer.state_dict() | {"step": 10} if rank else None)
    torch.distributed.destroy_process_group()


@pytest.mark.integration
def test_two_workers_give_the_same_update_as_one(tmp_path):
    torch.multiprocessing.spawn(as_worker, (tmp_path,), nprocs=2)
    alone = each_recipe(WorkerGroup(CPU))
    for rank in range(2):
        plain, saving = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(plain, alone, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(saving, alone, **A_FLIPPED_SIGN)


def test_saving_memory_leaves_the_update_as_it_is():
    saving, plain = each_recipe(WorkerGroup(CPU), LESS_MEMORY), each_recipe(WorkerGroup(CPU))
    torch.testing.assert_close(saving, plain, **A_FLIPPED_SIGN)


@pytest.mark.parametrize("name", ["test_vit", "vit_tiny_r_s16_p8_224"])
def test_each_way_of_saving_memory_saves_some(name):
    model = {"model.name": name, "model.depth": None, "model.image_size": 64, "data.val_limit": 10}
    space = small_space(model | {"data.train_limit": 64, "train.batch_size": 64})
    inputs = Inputs.gather(space)

    def peak(changes):
        # With no attack, whose own memory checkpointing does not touch.
        settings = space.at(changes | {"train.epsilon": 0})
        return peak_tensor_bytes(lambda: inputs.new_trainer(settings, WorkerGroup(CPU)), CPU)

    plain = peak({})
    assert all(peak({key: value}) < plain for key, value in [*LESS_MEMORY.items()])


def test_checkpointing_that_timm_lacks_is_refused_before_any_worker_starts():
    model = {"model.name": "selecsls42", "model.depth": None, "model.image_size": 32}
    with pytest.raises(ValueError, match="checkpoint_activations"):
        Inputs.gather(small_space(model | {"train.checkpoint_activations": True}))


def test_the_gap_compares_training_and_validation_under_one_attack():
    changes = {"data.train_limit": 50, "train.batch_size": 10, "train.epochs": 11}
    trainer = finish(small_trainer(changes | {"train.gamma": 1e-4, "train.sigma": 0.01}))
    assert [epoch.epoch for epoch in trainer.history if epoch.train_robust is not None] == [
        1,
        6,
        11,
    ]
    ball, last = Ball("linf", 0.05), trainer.history[-1].metrics()
    scores = validate(trainer.model, trainer.updater.view, trainer.data.train, ball, trainer.group)
    assert last["generalisation_gap"] == scores["val_robust"] - last["val_robust"] > 0
    assert last["beta"] == pytest.approx(5e7)


def test_a_sudden_collapse_is_reported_and_the_epoch_before_it_kept():
    history = curve([0.1, 0.04, 0.4, 0.02, 0.01])
    assert robustness_collapse(history[:3]) is None
    assert "epoch 4, from 40.0% to 2.0%" in robustness_collapse(history)
    assert best_epoch(history).epoch == 3


def test_a_model_that_ignores_the_rare_class_does_not_rank_first():
    labels = np.array([0] * 95 + [1] * 5)
    assert class_mean(labels == 0, labels) == 0.5
    assert is_collapsed(np.zeros(100, int), labels)
    assert not is_collapsed(labels, labels)
    trainer = small_trainer()
    trainer.advance()
    sound = replace(trainer.best, collapsed=False, val_robust=0.2)
    assert best_epoch([replace(sound, collapsed=True, val_robust=0.5), sound]) is sound


@pytest.mark.parametrize("successes", [0, 7, 40])
def test_intervals_match_scipys(successes):
    from scipy.stats import binomtest

    expected = binomtest(successes, 40).proportion_ci(method="wilson")
    assert wilson_interval(successes, 40) == pytest.approx(tuple(expected), abs=1e-6)
