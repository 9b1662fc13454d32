"""Makes a plan: the model from a rough timing, then the trials from a timing of the real thing."""

import time
from dataclasses import replace
from typing import Any

from study.cluster.connection import live_nodes
from study.cluster.pool import MOST_GROUPS, Pool, open_pool
from study.data.carving import carved_count
from study.data.dataset import Dataset
from study.data.images import usual_side
from study.errors import StudyError
from study.pipeline.planning import budget, recipe
from study.pipeline.planning.budget import Counts
from study.pipeline.planning.images import choose_augmentation, needs_balance
from study.pipeline.planning.models import Candidate, candidates
from study.pipeline.planning.speed import time_on_every_group, time_on_noise
from study.pipeline.worker_setup import PartsSetup, WorkerSetup
from study.results.console import duration, say
from study.settings.schema import Settings
from study.settings.space import Space
from study.store.opening import has_work
from study.store.resuming import Launch
from study.training.inputs import Inputs
from study.training.timing import Timing

# Of the budget, roughly, before the rest is measured
TRAINING_SHARE = 0.75
TIMING_SHARE, LONGEST_TIMING = 0.008, 30
_LAYOUT = {"search.workers_per_trial", "search.threads_per_worker", "search.concurrent_trials"}


def planned(launch: Launch, started: float | None = None) -> tuple[Launch, Inputs]:
    """The launch with its plan, if it needs one, and its inputs."""
    if not launch.to_plan or has_work(launch.folder):
        return launch, Inputs.gather(launch.space)
    planner = Planner(launch.to_plan, set(launch.written or ()), started or time.monotonic())
    inputs = planner.plan()
    return replace(launch, space=planner.space, to_plan=None), inputs


class Planner:
    def __init__(self, space: Space, given: set[str], started: float) -> None:
        self.space, self.given = space, given
        self.seconds = 3600 * (space.base.search.hours or 0)
        self.deadline = started + self.seconds
        self.flat = space.flat() | ({} if "train.epsilon" in given else {"train.epsilon": None})

    @property
    def settings(self) -> Settings:
        return self.space.costliest()

    def choose(self, chosen: dict[str, Any]) -> None:
        self.flat |= {key: value for key, value in chosen.items() if key not in self.given}
        self.space = Space.from_flat(self.flat)

    def plan(self) -> Inputs:
        dataset = Dataset(self.settings.data)
        counts, side = self._expected_counts(dataset), usual_side(dataset.sizes)
        models = candidates(self.given, self.settings.model, side)
        self.choose({"train.batch_size": recipe.batch_size(counts.train)})
        say(f"Planning    {duration(self.seconds)} for the whole study. Timing the hardware.")
        with open_pool(self.settings.search, MOST_GROUPS, _unless_a_layout, PartsSetup()) as pool:
            timing = self._choose_model(pool, models, counts, side)
            groups = self._divide_devices(pool, timing, counts)
        self._train_on_spare_validation(dataset)

        inputs = Inputs.gather(self.space)
        data = inputs.data(self.settings)
        self.choose({"data.augment": choose_augmentation(data.train)})
        self.choose({"data.balance": needs_balance(data.train.labels)})
        setup = WorkerSetup(inputs, None)
        with open_pool(self.settings.search, groups, _unless_a_layout, setup) as pool:
            seconds = min(LONGEST_TIMING, TIMING_SHARE * self.seconds)
            timing, groups = time_on_every_group(pool, self.settings, seconds), self._devices(pool)
        counts = Counts(len(data.train), len(data.val), len(data.test), counts.classes)
        left = self.deadline - time.monotonic()
        self.choose(budget.schedule(self.settings, self.given, timing, counts, left, groups))
        self._choose_ranges(counts, inputs.new_model(self.settings).head.in_features)
        return inputs

    @staticmethod
    def _devices(pool: Pool) -> int:
        """Its worker groups, with those that an autoscaler has been asked for."""
        return pool.layout.most_groups if pool.layout.scales else pool.capacity()

    def _largest_team(self, pool: Pool) -> int:
        """The most of the pool's groups that can be joined for one trial."""
        if self.given & _LAYOUT or 0 < pool.layout.gpus < 1:
            return 1
        if pool.layout.gpus:
            return budget.MOST_SHARING_A_TRIAL
        cores = max(int(node.get("CPU", 0)) for node in live_nodes())  # Threads share one node.
        return max(1, min(budget.MOST_SHARING_A_TRIAL, cores) // pool.layout.threads)

    def _expected_counts(self, dataset: Dataset) -> Counts:
        """From the listing alone, since the images are read at the size that is yet to choose."""
        data, listed = self.settings.data, {k: len(v) for k, v in dataset.source.splits.items()}
        whole = listed.get("train", 0)
        carved = {k: carved_count(k, whole, data) for k in ("val", "test") if k not in listed}
        train, sizes = whole - sum(carved.values()), listed | carved
        train = max(1, min(train, data.train_limit or train))
        return Counts(train, sizes["val"], sizes["test"], len(dataset.classes))

    def _train_on_spare_validation(self, dataset: Dataset) -> None:
        """Carves no more validation images than there is time to attack."""
        limit, splits = self.settings.data.val_limit, dataset.source.splits
        if not limit or "val" in splits or "data.holdout" in self.given:
            return
        if limit < carved_count("val", whole := len(splits["train"]), self.settings.data):
            self.choose({"data.val_holdout": limit / whole})

    def _training_seconds(self, timing: Timing, counts: Counts, wanted: float) -> float:
        """On one device, for the `wanted` images or for the epochs that the user has set."""
        train = self.settings.train
        if "train.epochs" in self.given:
            wanted = train.epochs * train.passes_per_epoch * counts.train
        return wanted / train.batch_size * timing.step_seconds

    def _seconds_to_train(self, timing: Timing, counts: Counts, devices: int) -> float:
        """Less than the usual share where the model is slow for the budget."""
        attacks = budget.least_attack_seconds(timing, counts) / devices
        left = self.deadline - time.monotonic() - budget.FIXED_SECONDS - attacks
        return max(0.0, min(TRAINING_SHARE * self.seconds, left))

    def _choose_model(
        self, pool: Pool, models: list[Candidate], counts: Counts, side: int
    ) -> Timing:
        """The largest that can be trained for long enough, or else the smallest."""
        trials = self.settings.search.trials if "search.trials" in self.given else 1
        devices = min(self._largest_team(pool), self._devices(pool) / trials)
        best: tuple[dict[str, Any], Timing] | None = None
        for model in models:
            self.choose(model.settings)
            if not (timing := time_on_noise(pool, self.settings, counts.classes, side)):
                break
            least = recipe.least_images(counts.train, model.least_passes)
            needed = self._training_seconds(timing, counts, least)
            spare = self._seconds_to_train(timing, counts, self._devices(pool)) * devices / needed
            if spare >= 1 or not best:
                best = model.settings, timing
            # On a CPU the next model takes half as long again, or more, and is slow to time.
            if spare < (1 if pool.layout.gpus else 1.5):
                break
        if not best:
            raise StudyError("Even the smallest model ran out of memory. Lower train.batch_size.")
        self.choose(best[0])
        return best[1]

    def _divide_devices(self, pool: Pool, timing: Timing, counts: Counts) -> int:
        """Sets what must be known before the images are read. Returns the trials at a time."""
        devices = self._devices(pool)
        seconds = self._seconds_to_train(timing, counts, devices)
        run = self._training_seconds(timing, counts, recipe.ample_images(counts.train))
        team = budget.devices_per_trial(run, seconds, devices, self._largest_team(pool))
        if "search.trials" in self.given:
            team = min(self._largest_team(pool), max(1, devices // self.settings.search.trials))
        if team > 1 and pool.layout.gpus:
            self.choose({"search.workers_per_trial": team})
        elif team > 1:
            workers = budget.cpu_workers(team, self.settings.train.batch_size)
            threads = team // workers * pool.layout.threads
            self.choose({"search.workers_per_trial": workers, "search.threads_per_worker": threads})
        validated = budget.validation_limit(timing, counts, min(run, seconds * team))
        scoring = budget.limits(self.settings, self.given, timing, counts, self.seconds * devices)
        self.choose(scoring | {"data.val_limit": validated})
        return devices // team

    def _choose_ranges(self, counts: Counts, width: int) -> None:
        ranges, starts = recipe.ranges(counts.train, width, self.settings.evaluate.epsilon)
        starts = [{k: v for k, v in start.items() if k not in self.given} for start in starts]
        unique = [start for place, start in enumerate(starts) if start not in starts[:place]]
        self.choose(ranges | {"search.start": [start for start in unique if start]})


def _unless_a_layout(text: str) -> None:
    """The study says which devices it uses when it starts."""
    if not text.startswith("Device"):
        say(text)
