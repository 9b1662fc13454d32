"""Runs the policy's trials on Ray Tune. Each launch makes a new Tuner, never a restored one."""

import pickle
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from study.cluster.dispatcher import Failure, Outcome
from study.cluster.pool import Crews, advanced
from study.errors import StudyError, cause
from study.search.policy import Policy
from study.search.tasks import Advance
from study.search.trainable import RelayedTrial


class _Driver(Searcher, tune.Stopper):
    """Tune asks it for trials, and after each of their steps whether to stop."""

    def __init__(self, policy: Policy, crews: Crews) -> None:
        super().__init__()
        self.policy, self.crews = policy, crews
        self.running: dict[str, int] = {}
        self.error: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its configuration for `Tuner.restore`, which is never used.
        return tune.Stopper, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Driver":
        return self

    def save(self, checkpoint_path: str) -> None:
        """The study folder already holds everything."""

    def suggest(self, trial_id: str) -> Any:
        if self.error:
            return Searcher.FINISHED
        if len(self.running) >= self.crews.capacity():
            return None
        if not (trial := self.policy.next_trial()):
            return Searcher.FINISHED
        order = Advance(trial.number, trial.settings(self.policy.space))
        ray.get(self.crews.relay.book.remote(trial.number, pickle.dumps(order)))
        self.running[trial_id] = trial.number
        return {"trial": trial.number, "relay": self.crews.relay_name}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        try:
            if self.error or not self._is_over(self.running[trial_id], result["outcome"]):
                return False
        except Exception as error:  # Tune would take it for the trial's own, and go on.
            self.error = error
            return False
        self.crews.relay.release.remote(self.running.pop(trial_id))
        return True

    def _is_over(self, number: int, outcome: Outcome) -> bool:
        if isinstance(reply := advanced(outcome), Failure):
            self.policy.failed(number, reply)
            return True
        return self.policy.progressed(number, reply.history, reply.share)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error and not self.error:
            self.error = StudyError("Ray lost a process beside the driver. Run the command again.")

    def stop_all(self) -> bool:
        # Tune asks this on every turn, so new nodes are noticed after the last trial began too.
        self.crews.capacity()
        if self.error:
            raise self.error
        return False


def run_trials(policy: Policy, crews: Crews) -> None:
    driver = _Driver(policy, crews)
    # No CPU, which the crews need, and a place beside the driver, safe from preemption.
    resources = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.0001}])
    tuner = tune.Tuner(
        tune.with_resources(RelayedTrial, resources),
        tune_config=tune.TuneConfig(search_alg=driver, num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            name="trials",
            storage_path=crews.scratch,
            stop=driver,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=3),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        tuner.fit()
    except tune.TuneError as error:
        raise driver.error or StudyError(f"Ray Tune failed ({cause(error)}).") from None
    if driver.error:
        raise driver.error
