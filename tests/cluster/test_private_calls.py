"""Ray's private names that the pool relies on still do what it expects."""

import inspect
import os
from contextlib import ExitStack

import pytest
import ray
from ray._private import auto_init_hook, services

from study.cluster import connection
from study.cluster.layout import Layout
from study.cluster.supervisor import Supervisor, _without_autoscaling, _without_unused_helpers


def test_the_switches_work_although_ray_is_already_imported():
    before = dict(os.environ)
    with ExitStack() as stack:
        connection._keep_ray_private(local=True, stack=stack)
        assert services.get_node_ip_address() == "127.0.0.1"
        assert not auto_init_hook.enable_auto_connect
    assert dict(os.environ) == before and auto_init_hook.enable_auto_connect
    assert "enable_auto_connect" in inspect.getsource(auto_init_hook.auto_init_ray)
    hook = inspect.getsource(ray._private.worker._maybe_modify_runtime_env)
    assert "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in hook


def test_rays_reports_of_lost_workers_pass_through_the_replaced_function():
    assert "print_to_stdstream(" in inspect.getsource(ray._private.worker.listen_error_messages)


@pytest.mark.usefixtures("no_auto_connect")
def test_the_unused_helpers_are_left_out_and_the_others_kept(tmp_path):
    def helpers(trainer):
        return {type(each).__name__ for each in trainer._create_default_callbacks()}

    trainer = Supervisor._trainer(Supervisor(Layout(1, 0, 1, 1), str(tmp_path), {}), "name")
    every = helpers(trainer)
    left_out = every - helpers(_without_unused_helpers(trainer))
    assert left_out == {"PlacementGroupCleanerCallback", "DatasetsCallback"} < every
    assert "_create_default_callbacks()" in inspect.getsource(type(trainer).fit)


@pytest.mark.usefixtures("no_auto_connect")
def test_a_local_group_starts_without_asking_an_autoscaler(tmp_path):
    trainer = Supervisor._trainer(Supervisor(Layout(1, 0, 1, 1), str(tmp_path), {}), "name")
    assert "scaling_policy=" in inspect.getsource(type(trainer).fit)
    trainer._initialize_and_run_controller = lambda scaling_policy: scaling_policy
    policy = _without_autoscaling(trainer)._initialize_and_run_controller(scaling_policy=None)
    policy.after_controller_start(None)  # With no Ray, a request would raise.
    assert policy.make_decision_for_non_running_worker_group().num_workers == 1


@pytest.fixture
def no_auto_connect(monkeypatch):
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", False)
    monkeypatch.setattr(os, "environ", dict(os.environ))  # The supervisor sets its own.
