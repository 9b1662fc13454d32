import copy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

from study.models.fast.compiled import Compiled
from study.models.fast.graphed import refusing_to_wait
from study.training.distributed import WorkerGroup
from study.training.step import Updater
from tests.helpers import CPU, small_space, small_trainer
from tests.training.test_training import BASELINES, ONE_PLAIN_STEP, RECIPES, WHOLE_OBJECTIVE, finish

EVERY_METHOD = [
    WHOLE_OBJECTIVE | BASELINES | more
    for more in (RECIPES, {"train.loss": "trades", "evaluate.norm": "l2", "train.micro_batch": 20})
]


def fast_paths(updater):
    return updater.attacker.path, updater.gradients.own_pass.path


def test_one_unbroken_graph_for_each_pass_serves_every_trial_and_gives_the_same_update(vit):
    counter, images, labels = (
        CompileCounterWithBackend("aot_eager"),
        torch.rand(7, 3, 16, 16),
        torch.arange(7) % 5,
    )
    vit.net.blocks = vit.net.blocks[:2]
    for strength in (0.01, 0.05):
        changes = dict.fromkeys(("train.epsilon", "train.sigma", "train.gamma"), strength)
        settings = small_space(ONE_PLAIN_STEP | changes | {"train.micro_batch": 4}).base
        plain, compiled = (
            Updater(copy.deepcopy(vit), settings, WorkerGroup(CPU), 10, torch.float32)
            for _ in range(2)
        )
        for path in fast_paths(compiled):
            path.model = Compiled(path.plain, counter)
        for step in range(2):  # The second sees the first one's weights.
            terms = [updater.step(step, images, labels, 7) for updater in (plain, compiled)]
            torch.testing.assert_close(*terms, rtol=1e-3, atol=1e-3)
    assert counter.frame_count == 2


@pytest.mark.gpu
@pytest.mark.parametrize("loss", ["at", "trades"])
def test_on_a_gpu_it_trains_as_well(loss):
    changes, group = {"train.loss": loss, "train.epochs": 6}, WorkerGroup(torch.device("cuda"))
    plain, tuned = (
        finish(small_trainer(changes | {"train.compile": wanted}, group))
        for wanted in (False, True)
    )
    assert all(path.model is not path.plain for path in fast_paths(tuned.updater))
    assert tuned.history[-1].robust_loss == pytest.approx(plain.history[-1].robust_loss, rel=0.1)


@pytest.mark.parametrize("changes", EVERY_METHOD)
def test_no_operation_of_a_step_would_make_a_gpu_wait(changes):
    reading = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            by_value = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            if by_value & set(operation.tags):
                reading.add(operation)
            return operation(*arguments, **keywords or {})

    trainer = small_trainer(changes)
    trainer.take_step()  # The first also fits the head.
    with Watch():
        loss = trainer.take_step()
        assert not reading
        loss[0].item()
    assert reading


@pytest.mark.gpu
@pytest.mark.parametrize("changes", EVERY_METHOD)
def test_a_step_never_waits_for_the_gpu(changes):
    trainer = small_trainer(changes, WorkerGroup(torch.device("cuda")))
    trainer.take_step()
    with refusing_to_wait():
        trainer.take_step()
