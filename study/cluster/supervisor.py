"""The actor that starts each worker group as a Ray Train run, and starts it again when it is lost.

The runs are not the driver's own threads, since a thread that is inside Ray when the driver
disconnects makes Ray end the process.
"""

import os
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from study.cluster.failure import Failure
from study.cluster.layout import Layout
from study.errors import cause
from study.imports import heavy_imports

# A death while starting may be a preemption, so it takes more of those to give up.
MOST_FAILED_STARTS, MOST_DEATHS_WHILE_STARTING = 3, 12
_TRAIN_SWITCHES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Each of these is one more actor for every group.
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def _thread_switches(layout: Layout) -> dict[str, str]:
    """OpenMP's idle threads spin 300,000 times, which beside a busy process starves the others."""
    is_set = os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}
    return {} if is_set or layout.threads == 1 else {"GOMP_SPINCOUNT": "10000"}


def _serve(config: dict[str, Any]) -> None:
    with heavy_imports():
        # Only workers need torch and timm.
        import study.training.inputs  # noqa: F401
        from study.cluster.worker import serve

    serve(config)


def _without_unused_helpers(trainer: Any) -> Any:
    """Ray Train's placement-group cleaner needs the dashboard. Without one it frees nothing, and
    itself outlives a killed driver. The dispatcher frees a lost group's placement instead.
    Ray Data's actors would serve no data set, and each takes seconds to start."""
    unused = PlacementGroupCleanerCallback | DatasetsCallback
    kept = [each for each in trainer._create_default_callbacks() if not isinstance(each, unused)]
    trainer._create_default_callbacks = lambda: kept
    return trainer


class _FixedSize(FixedScalingPolicy):
    """Ray Train's own first waits for one more actor, which asks an autoscaler for nodes."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


def _without_autoscaling(trainer: Any) -> Any:
    run, policy = trainer._initialize_and_run_controller, _FixedSize(trainer.scaling_config)
    trainer._initialize_and_run_controller = lambda **how: run(**how | {"scaling_policy": policy})
    return trainer


@dataclass
class Supervisor:
    layout: Layout
    scratch: str
    config: dict[str, Any]
    """What every worker gets: the dispatcher, and a reference to the pool's `setup`."""
    on_cluster: bool = False

    def __post_init__(self) -> None:
        # This is the actor's own process. Ray Train passes them on to its controllers.
        os.environ.update(_TRAIN_SWITCHES | dict(os.environ))

    def run_group(self) -> None:
        """Runs one worker group, restarting it on failure, until shutdown."""
        dispatcher, failed_starts = self.config["dispatcher"], 0
        while not ray.get(dispatcher.is_closed.remote()):
            name = f"group-{uuid.uuid4().hex[:12]}"
            try:
                trainer = _without_unused_helpers(self._trainer(name))
                (trainer if self.on_cluster else _without_autoscaling(trainer)).fit()
                return
            except Exception as error:  # Ray Train's own, or Ray's if its controller died.
                errors = getattr(error, "worker_failures", {}).values()
                reason = cause(next(iter(errors), error))
                killed = any(word in str(error) for word in ("died", "killed", "preempt"))
            had_joined = ray.get(dispatcher.remove.remote(name, reason))
            failed_starts = 0 if had_joined else failed_starts + 1
            if failed_starts >= (MOST_DEATHS_WHILE_STARTING if killed else MOST_FAILED_STARTS):
                message = (
                    f"Workers failed to start {failed_starts} times in a row ({reason}). Every "
                    "node needs `study` installed, enough memory, and a way to reach the others."
                )
                ray.get(dispatcher.close.remote(Failure("study", message)))

    def _trainer(self, name: str) -> Any:
        layout = self.layout
        options: dict[str, Any] = {
            "train_loop_config": self.config | {"name": name, "threads": layout.threads},
            "scaling_config": ScalingConfig(
                num_workers=layout.workers,
                use_gpu=bool(layout.gpus),
                resources_per_worker=layout.resources,
            ),
            "run_config": RunConfig(
                name=name,
                storage_path=self.scratch,
                worker_runtime_env={"env_vars": _thread_switches(layout)},
                # Ray Train would restart preempted workers itself, unknown to the dispatcher.
                failure_config=FailureConfig(max_failures=0, max_preemption_failures=0),
            ),
        }
        if layout.workers == 1:
            # No process group: it would be slower to start, and its store listens on every address.
            return DataParallelTrainer(_serve, **options)
        from ray.train.torch import TorchTrainer

        from study.cluster.backend import NodeAwareTorchConfig

        return TorchTrainer(_serve, torch_config=NodeAwareTorchConfig(), **options)
