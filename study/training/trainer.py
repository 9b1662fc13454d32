"""The one training loop. Its whole state is one `state_dict`."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from study.data.batches import Batches
from study.data.sampling import stratified
from study.data.splits import Split, Splits
from study.errors import Diverged, StudyError
from study.models.classifier import Classifier
from study.models.modules import frozen_copy
from study.robust.objective import implied_beta
from study.robust.threat import Ball
from study.settings.schema import Settings
from study.settings.sections.train import TrainSettings
from study.training.checkpoint import State
from study.training.distributed import WorkerGroup
from study.training.epochs import Epoch, best_epoch
from study.training.layer_trh import layer_traces
from study.training.linear_probe import fit_head
from study.training.snapshot import Snapshots
from study.training.step import Updater
from study.training.validation import validate

# Looking at the loss makes a GPU wait, so it is done only this often.
STEPS_BETWEEN_CHECKS = 10
# A checkpoint that is written this soon is waited for, since its trial may end here.
SHORT_WRITE_SECONDS = 0.1


def gap_epochs(epochs: int) -> range:
    """When training images are attacked too. It costs as much as validation, so not always."""
    return range(epochs, 0, -5 if epochs > 10 else -epochs)


def gap_images(data: Splits) -> int:
    return min(1000, len(data.val))


def _likely_cause(train: TrainSettings) -> str:
    """A weight of the objective that is far beyond its usual size, or else the learning rate."""
    usual = {"sigma": 1, "gamma": 1, "awp": 1, "trades_weight": 1000, "learning_rate": 1}
    excess = {key: getattr(train, key) / most for key, most in usual.items()}
    key = max(excess, key=excess.__getitem__) if max(excess.values()) > 1 else "learning_rate"
    return f"Try a train.{key}{' (σ)' * (key == 'sigma')} below {getattr(train, key):g}."


class Trainer:
    def __init__(
        self,
        model: Classifier,
        data: Splits,
        settings: Settings,
        group: WorkerGroup,
        has_trained_head: bool = False,
    ) -> None:
        self.model, self.data, self.settings, self.group = model, data, settings, group
        train = settings.train
        self._fits_head = train.linear_probe and not has_trained_head
        self.batches = Batches(data, settings, group.device, group.sum_on_device)
        self.steps = train.epochs * len(self.batches)
        self.updater = Updater(model, settings, group, self.steps)
        self.step = 0
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        # The current epoch so far: sums of the steps' loss and TrH, and their time.
        self._sums = torch.zeros(2, dtype=torch.float64)
        self._seconds = 0.0
        self._snapshots = Snapshots()

    @property
    def finished(self) -> bool:
        return len(self.history) == self.settings.train.epochs

    @property
    def best(self) -> Epoch:
        if self.data.trains_on_val:  # No held-out images are left to choose an epoch by.
            return self.history[-1]
        return best_epoch(self.history, self.settings.search.min_clean)

    def best_model(self) -> Classifier:
        """A copy with the weights that `best` was scored with, which under SWA are the average."""
        model = frozen_copy(self.model).cpu()
        model.load_state_dict(self.best_weights)
        return model  # type: ignore[return-value]

    def advance(
        self, seconds: float = math.inf, on_step: Callable[[int], None] = lambda step: None
    ) -> None:
        """Train to the end of the epoch and validate, or stop early after about `seconds`."""
        if self.finished:
            return
        end, started = (len(self.history) + 1) * len(self.batches), time.perf_counter()
        self.model.train()
        late = False
        while self.step < end and not late:
            sums = torch.zeros(3, dtype=torch.float64, device=self.group.device)
            for _ in range(min(STEPS_BETWEEN_CHECKS, end - self.step)):
                sums[:2] += self.take_step()
                on_step(self.step)
            sums[2] = time.perf_counter() - started > seconds
            total = self.group.sum(sums)
            self._sums, late = self._sums + total[:2], bool(total[2])
            self._check_finite(self._sums)
        self._seconds += time.perf_counter() - started
        if self.step == end:
            self._check_finite(self._sums)  # `save` may have taken the last steps.
            average = self.updater.average
            with average.in_model() if average else nullcontext():
                self._end_epoch()

    def save(self, write: Callable[[State], None]) -> None:
        """Have a thread `write` the present state, and train on until it has. All workers call it.

        No epoch ends meanwhile, so on return `history` is that of a checkpoint which is stored.
        """
        with ThreadPoolExecutor(1) as thread:
            written: Future[None] = Future()
            if self.group.rank == 0:
                written = thread.submit(write, self._snapshots.take(self.state_dict()))
            else:
                written.set_result(None)
            wait([written], SHORT_WRITE_SECONDS)
            end = min(self.steps, (len(self.history) + 1) * len(self.batches))
            self.model.train()
            while self.step < end and not all(self.group.gather(written.done())):
                started = time.perf_counter()
                self._sums = self._sums + self.group.sum(self.take_step().double())
                self._seconds += time.perf_counter() - started
            written.result()

    def take_step(self) -> Tensor:
        if self.step == 0 and self._fits_head:
            fit_head(self.model, self.updater.view, self.data.train, self.group)
        size = self.batches.batch_size
        pixels, labels = self.batches.on_device(self.step, self.group.rows(size))
        shares = self.updater.step(self.step, pixels / 255, labels, size)
        self.step += 1
        return shares

    def _check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise Diverged(
                f"Training diverged in epoch {len(self.history) + 1}: the loss is NaN or infinite. "
                + _likely_cause(self.settings.train)
            )

    def _end_epoch(self) -> None:
        started, train, threat = time.perf_counter(), self.settings.train, self.settings.evaluate
        norm = self.updater.prior.squared_distance()
        self._check_finite(norm)
        self.model.eval()
        if self.group.size > 1:
            # BatchNorm's statistics differ by worker, and the first worker's are the ones saved.
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, src=0)
        ball = Ball(threat.norm, threat.epsilon)
        scores = self._validate(self.data.val, ball)
        if len(self.history) + 1 in gap_epochs(train.epochs):
            scores |= self._measure_training_images(ball)
        loss, trh = (self._sums / len(self.batches)).tolist()
        epoch = Epoch(
            epoch=len(self.history) + 1,
            robust_loss=loss,
            weight_term=train.gamma * norm.item(),
            trh_term=train.sigma**2 / 2 * trh,
            trh=trh,
            images_per_second=len(self.batches) * self.batches.batch_size / self._seconds,
            seconds=self._seconds + time.perf_counter() - started,
            training_seconds=self._seconds,
            beta=implied_beta(train.gamma, train.sigma),
            **scores,
        )
        self.history.append(epoch)
        if self.best is epoch:
            weights = self.model.state_dict()
            self.best_weights = {name: t.to("cpu", copy=True) for name, t in weights.items()}
        self._sums, self._seconds = torch.zeros_like(self._sums), 0.0
        self.updater.try_larger_batches()

    def _validate(self, split: Split, ball: Ball) -> dict[str, Any]:
        limits = self.settings.evaluate.batch_size, self.settings.train.micro_batch
        size, view = min(filter(None, limits), default=None), self.updater.view
        view.refresh()
        view.overflowed.fill_(False)
        scores = validate(self.model, view, split, ball, self.group, size, self.updater.graphs)
        return self._validate(split, ball) if self.updater.leaves_float16() else scores

    def _measure_training_images(self, ball: Ball) -> dict[str, Any]:
        count, seed = gap_images(self.data), self.settings.seed
        sample = self.data.train.select(stratified(self.data.train.labels, count, seed))
        scores = self._validate(sample, ball)
        traces = layer_traces(self.updater, sample) if self.settings.evaluate.layer_trh else {}
        return {"train_robust": scores["val_robust"], "layer_trh": traces}

    def state_dict(self) -> dict[str, Any]:
        state = {
            "step": self.step,
            "history": [asdict(epoch) for epoch in self.history],
            "best_weights": self.best_weights,
        }
        if self.finished:
            return state
        return state | {
            "weights": self.model.state_dict(),
            "optimizer": self.updater.optimizer.state_dict(),
            "average": self.updater.average.values if self.updater.average else [],
            "sums": self._sums,
            "seconds": self._seconds,
        }

    def resume(self, state: dict[str, Any] | None) -> None:
        """Each worker brings the checkpoint that it has read, if it found one."""
        if state:
            self.load_state_dict(state)
        if len(found := sorted(set(self.group.gather(self.step)))) > 1:
            raise StudyError(
                f"A trial's workers read checkpoints of different steps, {found}. Check "
                "that all nodes see the same search.storage, and run the command again."
            )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.best_weights = state["step"], state["best_weights"]
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        if not self.finished:
            self.model.load_state_dict(state["weights"])
            self.updater.optimizer.load_state_dict(state["optimizer"])
            if average := self.updater.average:
                average.values = [tensor.to(self.group.device) for tensor in state["average"]]
            self._sums, self._seconds = state["sums"], state["seconds"]
