"""GPUs that Ray counts but torch cannot use, and a GPU that a neighbour has filled."""

from contextlib import nullcontext

import pytest
import torch
from ray._private.accelerators import NvidiaGPUAcceleratorManager

from study.cluster import worker
from study.cluster.connection import connected
from study.cluster.layout import Layout
from study.cluster.pool import open_pool
from study.errors import InputError
from study.settings.sections.search import SearchSettings
from study.training.distributed import WorkerGroup


@pytest.mark.integration
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no usable GPU")
def test_a_gpu_that_torch_cannot_use_is_ignored_with_the_reason(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(NvidiaGPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 1)
    said = []
    with connected():
        with open_pool(SearchSettings(), 1, said.append) as pool:
            assert pool.submit(lambda worker: worker.group.device.type).result(300) == ["cpu"]
        assert "Ignored     GPU 0: " in said[0] and "CPU" in said[1]
        assert any(why in said[0] for why in ("driver", "without CUDA", "Apple"))
        with (
            pytest.raises(InputError, match="torch can use none here"),
            open_pool(SearchSettings(gpus_per_worker=1), 1, print),
        ):
            pass


def test_trials_are_counted_on_the_usable_gpus_alone():
    assert Layout(1, 0.5, 1, 99, unusable=("holder",)).groups_on([{"GPU": 3}]) == 4


@pytest.mark.parametrize(("failures", "attempts"), [(2, 3), (9, 4)])
def test_a_task_that_finds_the_gpu_full_starts_again(monkeypatch, failures, attempts):
    monkeypatch.setattr(worker, "SECONDS_BEFORE_RETRIES", (0, 0, 0))
    made = []

    def task(each):
        each.cached("trial", lambda: made.append("a trainer"))
        if len(made) <= failures:
            raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(torch.OutOfMemoryError) if failures > 3 else nullcontext():
        worker.run_task(task, worker.Worker(WorkerGroup(torch.device("cuda", 0)), None))
    assert len(made) == attempts
