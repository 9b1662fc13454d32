"""One training step: attack, take the objective's gradient, update."""

import numpy as np
import torch
from torch import Tensor, nn

from study.logs import note
from study.models.adaptation import checkpoint_activations
from study.models.classifier import Classifier
from study.models.fast.agreement import ROUNDING_ERROR, compare
from study.models.fast.graph_cache import GraphCache
from study.models.fast.view import FastView
from study.models.hardware import fast_dtype, mixed_precision
from study.models.modules import trace_layers, unfuse_attention
from study.robust.baselines import WeightAverage
from study.robust.threat import Ball
from study.settings.schema import Settings
from study.training.attacking import TrainingAttacker
from study.training.distributed import WorkerGroup
from study.training.gradients import Gradients
from study.training.optimizer import new_optimizer, update, warmup


def _strides_over_one_pixel(model: nn.Module, sample: Tensor, dtype: torch.dtype) -> bool:
    """For such a convolution, oneDNN's bfloat16 weight gradient is uninitialised memory."""
    with mixed_precision(sample.device, dtype):
        layers = trace_layers(model, sample)
    return any(
        isinstance(layer, nn.Conv2d) and max(layer.stride) > 1 and min(shape[-2:]) == 1
        for layer, shape in layers
    )


class Updater:
    def __init__(
        self,
        model: Classifier,
        settings: Settings,
        group: WorkerGroup,
        steps: int,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.model = model.to(group.device)
        self.settings, self.group, self.steps = settings, group, steps
        train = settings.train
        dtype = dtype or fast_dtype(group.device)
        self._blank = torch.zeros(1, 3, model.image_size, model.image_size, device=group.device)
        view = FastView(model, self._blank, dtype)
        if not model.lean:
            unfuse_attention(model, group.device)
            if self._blank.is_cpu and _strides_over_one_pixel(view.model, self._blank, dtype):
                dtype = torch.float32
        if train.checkpoint_activations:
            checkpoint_activations(model)
        self.gradients = Gradients(model, train, group, dtype, steps)
        self.prior, self.loss = self.gradients.prior, self.gradients.loss
        self.attacker = TrainingAttacker(view, self.loss, train, steps)
        self.optimizer = new_optimizer(model, train, dtype)
        self.average = WeightAverage(model, train.swa) if train.swa else None
        self.generator = torch.Generator(group.device)
        self.graphs = GraphCache()
        """Validation's."""
        self._rehearsed: object = None
        self.leaves_float16()

    @property
    def view(self) -> FastView:
        return self.attacker.view

    def step(self, step: int, images: Tensor, labels: Tensor, batch_size: int) -> Tensor:
        """Train on this worker's rows of the batch. Returns their share of its loss and TrH."""
        train = self.settings.train
        self._seed(step)
        radius = self.settings.train_epsilon * warmup(step, self.steps, train.epsilon_warmup)
        adversarial = self.attack(images, labels, batch_size, radius, self.generator)
        batch, free = (images, adversarial, labels), self._drop_a_fast_path
        # Memory shrinks twice: when the optimiser makes its state, and when a graph is captured.
        stage = bool(self.optimizer.state), self.attacker.path.is_chosen
        if self.group.size > 1 and stage != self._rehearsed:
            self.gradients.rehearse(batch, free)
            self._rehearsed = stage
        values = self.gradients(batch, batch_size, free)
        if train.clip_norm:
            nn.utils.clip_grad_norm_(self.gradients.weights, train.clip_norm, foreach=True)
        update(self.optimizer, step, self.steps, train)
        if self.average:
            self.average.update(step)
        return values

    def attack(
        self,
        images: Tensor,
        labels: Tensor,
        batch_size: int,
        radius: float,
        generator: torch.Generator,
    ) -> Tensor:
        """The training attack, on this worker's rows of a batch."""
        if not radius:
            return images
        ball, shape = Ball(self.settings.evaluate.norm, radius), (batch_size, *images.shape[1:])
        # Drawn for the whole batch, so that an image's start does not depend on its worker.
        starts = self.attacker.attack.start(self.loss, shape, ball, generator)
        return self.attacker(images, labels, starts[self.group.rows(batch_size)], ball)

    def leaves_float16(self) -> bool:
        """Hold a float16 view to the model, and attack in float32 from now on if it fails."""
        if self.view.dtype != torch.float16:
            return False
        shape = (2, *self._blank.shape[1:])
        sample = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        was_training = self.model.training
        agreement = compare(self.view, self.model.eval(), sample.to(self.group.device))
        self.model.train(was_training)
        holds = agreement.within(ROUNDING_ERROR) and not self.view.overflowed
        if all(self.group.gather(holds)):
            return False
        note("Attacks go on in float32, since this model overflows or strays in float16.")
        view = FastView(self.model, self._blank, torch.float32)
        self.attacker = TrainingAttacker(view, self.loss, self.settings.train, self.steps)
        return True

    def try_larger_batches(self) -> None:
        """Not in a group's training pass, where running out would end the trial."""
        self.attacker.limit.reset()
        if self.group.size == 1:
            self.gradients.limit.reset()

    def _drop_a_fast_path(self) -> bool:
        return (
            self.graphs.clear() or self.gradients.own_pass.path.drop() or self.attacker.path.drop()
        )

    def _seed(self, step: int) -> None:
        """Randomness follows from the step alone, so a checkpoint needs no generator's state."""
        sequence = np.random.SeedSequence([self.settings.seed, 2, step])
        attack, *dropout = sequence.generate_state(1 + self.group.size).tolist()
        self.generator.manual_seed(attack)
        torch.default_generator.manual_seed(dropout[self.group.rank])
        if self.group.device.type == "cuda":
            torch.cuda.manual_seed_all(dropout[self.group.rank])
