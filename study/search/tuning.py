"""The one trial loop, on Ray Tune. Search trials and retrainings both go through it.

Each call makes a new Tuner, never a restored one: the study folder is the only record.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from study.cluster.client import Client
from study.cluster.failure import Failure
from study.cluster.pool import Pool
from study.environment import environment
from study.errors import StudyError, cause
from study.search.source import TrialSource, TrialSpec
from study.search.tensorboard import TensorBoard
from study.search.trainable import AdversarialTraining

_TUNE_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer one prints a banner, however quiet it is told to be.
    # Tune's own logs and snapshots would go unread.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # Otherwise Tune swallows Ctrl-C and returns as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def run_trials(source: TrialSource, pool: Pool, tensorboard: Path) -> None:
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # It misses Tune's own logs.
    searcher = SourceSearcher(source, pool)
    trainable = tune.with_parameters(AdversarialTraining, pool=Client(pool.dispatcher))
    # No CPU, which the workers need, and a place beside the driver, safe from preemption.
    resources = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.0001}])
    with (
        environment(_TUNE_SWITCHES),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):
        tuner = tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=PruningScheduler(searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=scratch,
                callbacks=[TensorBoard(tensorboard)],
                stop=_StopOnError(searcher),
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=3),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            searcher.raise_error()
            raise StudyError(f"Ray Tune failed ({cause(error)}).") from error
    searcher.raise_error()


class SourceSearcher(Searcher):
    """Takes trials from the source while workers are free, and tells it how they go."""

    def __init__(self, source: TrialSource, pool: Pool) -> None:
        super().__init__()
        self.source, self.pool = source, pool
        self.running: dict[str, TrialSpec] = {}
        self.error: Exception | None = None
        self.is_waiting = False
        """The source has no trial until a running one ends."""

    def suggest(self, trial_id: str) -> Any:
        if self.is_waiting or len(self.running) >= self.pool.capacity():
            return None
        if self.error:
            return Searcher.FINISHED
        if not (trial := self.source.next_trial()):
            self.is_waiting = bool(self.running)
            return None if self.running else Searcher.FINISHED
        self.running[trial_id] = trial
        return trial.config()

    def record(self, trial_id: str, result: dict[str, Any]) -> bool:
        """True if the trial should be pruned."""
        with self._keeping_errors():
            return self.source.record(self.running[trial_id].key, result["history"])
        return False

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self.running[trial_id]
        with self._keeping_errors():
            if error:
                raise StudyError("Ray lost a process beside the driver. Run the command again.")
            failure: Failure | None = result.get("failure")
            if failure and failure.stops_the_study:
                raise failure.as_error()
            if failure:
                message = "%s failed: %s\n%s", trial.name, failure.message, failure.traceback
                logging.getLogger(__name__).error(*message)
            elif result["epoch"] == trial.settings.train.epochs:
                self.record(trial_id, result)  # Tune's scheduler never sees a last result.
            if not self.error:
                self.source.end(trial.key, failure)
        self.pool.release(self.running.pop(trial_id).key)
        self.is_waiting = False

    def raise_error(self) -> None:
        if self.error:
            raise self.error

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """Tune would take an error in its hooks for the trial's own, and go on."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def save(self, checkpoint_path: str) -> None:
        """The study folder already holds everything."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its configuration for `Tuner.restore`, which is never used.
        return Searcher, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> "SourceSearcher":
        return self


class PruningScheduler(FIFOScheduler):
    """The comparison is the source's, since Tune's own schedulers forget theirs in a relaunch."""

    def __init__(self, searcher: SourceSearcher) -> None:
        super().__init__()
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.STOP if self.searcher.record(trial.trial_id, result) else self.CONTINUE


@dataclass
class _StopOnError(tune.Stopper):
    searcher: SourceSearcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self.searcher.raise_error()
        self.searcher.source.tick()
        return False
