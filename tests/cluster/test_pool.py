"""The pool of worker groups, on a real local Ray."""

import os
import signal

import psutil
import pytest
import ray
import torch

from study.cluster.pool import open_pool
from study.errors import InputError, StudyError
from study.pipeline.worker_setup import WorkerSetup
from study.settings.sections.search import SearchSettings
from study.training.inputs import Inputs
from tests.helpers import small_space, write_images
from tests.processes import ray_actors, wait_until

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(psutil.cpu_count() < 2, reason="needs two cores"),
]


@pytest.fixture(scope="module", autouse=True)
def shared_ray():
    from study.cluster.connection import connected

    with connected():
        yield
        cores = ray.cluster_resources()["CPU"]
        wait_until(lambda: ray.available_resources().get("CPU") == cores, 30)


def process_id(worker):
    return os.getpid()


def ask_for_a_petabyte(worker):
    worker.cached("key", lambda: "half a trial")
    return torch.empty(2**50, dtype=torch.uint8)


class TestTwoGroups:
    @pytest.fixture(scope="class")
    @classmethod
    def pool(cls):
        with open_pool(SearchSettings(gpus_per_worker=0), 2, print, lambda: "shared") as pool:
            yield pool

    def test_an_affinity_reserves_a_warm_group_until_it_is_released(self, pool):
        first, second = (pool.submit(process_id, name).result(300) for name in "ab")
        assert first != second and pool.capacity() == 2
        assert pool.submit(process_id, "a").result(60) == first
        waiting = pool.submit(lambda worker: (os.getpid(), worker.shared))
        with pytest.raises(TimeoutError):
            waiting.result(1)
        pool.release("b")
        assert waiting.result(60) == [(*second, "shared")]
        pool.release("a")

    def test_running_out_of_memory_leaves_the_worker_clean(self, pool):
        before = pool.submit(process_id, "c").result(300)
        with pytest.raises(StudyError, match="Out of memory") as error:
            pool.submit(ask_for_a_petabyte, "c").result(60)
        assert "in ask_for_a_petabyte" in error.value.__notes__[0]
        assert pool.attempt(lambda worker: worker.cached("key", lambda: "new"), "c") == ["new"]
        assert pool.submit(process_id, "c").result(60) == before
        pool.release("c")

    def test_a_group_is_replaced_when_its_controller_dies(self, pool):
        before = pool.submit(process_id).result(300)
        for controller in ray_actors("TrainController", psutil.Process()):
            controller.kill()
        wait_until(lambda: not psutil.pid_exists(before[0]))
        assert pool.submit(process_id).result(300) != before

    def test_tasks_do_not_wait_for_ever_when_the_supervisor_dies(self, pool):
        for name in "de":  # Both groups are up.
            pool.submit(process_id, name).result(300)
        (supervisor,) = ray_actors("Supervisor", psutil.Process())
        supervisor.kill()
        with pytest.raises(StudyError, match="Ray failed"):
            pool.submit(lambda worker: signal.pause()).result(120)


def test_data_that_a_node_cannot_see_is_reported(tmp_path):
    images = write_images(tmp_path / "images", {"a": 9, "b": 9})
    space = small_space({"data.source": str(images), "data.memory_mib": 0})
    setup = WorkerSetup(Inputs.gather(space), None)
    images.rename(tmp_path / "elsewhere")
    with (
        open_pool(SearchSettings(gpus_per_worker=0), 1, print, setup) as pool,
        pytest.raises(InputError, match=f"cannot see {images}"),
    ):
        pool.submit(process_id).result(300)


def test_one_workers_error_or_death_does_not_hang_its_peers(tmp_path):
    def fail_alone(worker):
        if worker.group.rank == 1:
            raise KeyError("only on the second worker")
        return worker.group.sum(torch.ones(1))

    def die_once(worker):
        if worker.group.rank == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return worker.group.sum(torch.ones(1)).item()

    with open_pool(SearchSettings(workers_per_trial=2, gpus_per_worker=0), 1, print) as pool:
        with pytest.raises(StudyError, match="only on the second worker"):
            pool.submit(fail_alone).result(300)
        assert pool.submit(die_once).result(300) == [2, 2]
