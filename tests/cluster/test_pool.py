"""What a crew does when its order goes wrong, on a real local Ray."""

import os
import signal

import psutil
import pytest
import torch

from study.cluster.pool import hire
from study.errors import InputError, StudyError
from study.search.tasks import Workbench
from study.settings.sections.search import SearchSettings
from study.training.inputs import Inputs
from tests.helpers import LONG, small_space, write_images
from tests.processes import ray_actors, wait_until


def process_id(bench, group):
    return os.getpid()


def ask_for_a_petabyte(bench, group):
    bench.held_for = bench.held = "half a trial"
    return torch.empty(2**50, dtype=torch.uint8)


class TestOneCrew:
    @pytest.fixture(scope="class")
    @classmethod
    def crews(cls):
        with hire(SearchSettings(gpus_per_worker=0), Workbench(), 1, print) as crews:
            yield crews

    def test_it_is_replaced_when_its_controller_dies(self, crews):
        before = crews.submit(process_id, list).result(300)
        (controller,) = ray_actors("TrainController", psutil.Process())
        controller.kill()
        wait_until(lambda: not psutil.pid_exists(before[0]))
        assert crews.submit(process_id, list).result(300) != before

    def test_running_out_of_memory_leaves_the_worker_clean(self, crews):
        before = crews.submit(process_id, list).result(300)
        with pytest.raises(StudyError, match="Out of memory"):
            crews.submit(ask_for_a_petabyte, list).result(60)
        assert crews.submit(lambda bench, group: bench.held, list).result(60) == [None]
        assert crews.submit(process_id, list).result(60) == before


def test_data_that_a_node_cannot_see_is_reported(tmp_path):
    images = write_images(tmp_path / "images", {"a": 9, "b": 9})
    space = small_space({"data.source": str(images), "data.memory_mib": 0})
    bench = Workbench(Inputs.gather(space))
    images.rename(tmp_path / "elsewhere")
    with (
        hire(SearchSettings(gpus_per_worker=0), bench, 1, print) as crews,
        pytest.raises(InputError, match=f"cannot see {images}"),
    ):
        crews.submit(process_id, list).result(300)


@LONG
def test_one_workers_error_or_death_does_not_hang_its_peers(tmp_path):
    def fail_alone(bench, group):
        if group.rank == 1:
            raise KeyError("only on the second worker")
        return group.sum(torch.ones(1))

    def die_once(bench, group):
        if group.rank == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return group.sum(torch.ones(1)).item()

    search = SearchSettings(workers_per_trial=2, gpus_per_worker=0)
    with hire(search, Workbench(), 1, print) as crews:
        with pytest.raises(StudyError, match="only on the second worker"):
            crews.submit(fail_alone, list).result(300)
        assert crews.submit(die_once, list).result(300) == [2, 2]
