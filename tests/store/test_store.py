import json
import resource
import signal
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from study.errors import InputError, StudyError
from study.settings.ranges import Interval
from study.store.checkpoints import Checkpoints
from study.store.journal import Journal
from study.store.lock import exclusive
from tests.helpers import curve, small_space

SETTINGS = small_space().base
RANGES = {"train.gamma": Interval(0.0, 1.0)}


@given(st.floats(0, 1))
def test_a_journal_cut_at_any_byte_opens_and_goes_on(tmp_path_factory, share):
    path = tmp_path_factory.mktemp("cut") / "journal"
    record = Journal(path)
    for number in range(2):
        record.begin({"train.gamma": number / 2}, RANGES, 0)
        record.add_epochs(number, curve([0.1, 0.2]))
        record.end(number, "complete")
    whole = path.read_bytes()
    path.write_bytes(whole[: round(share * len(whole))])

    reopened = Journal(path)
    for trial, original in zip(reopened.trials, record.trials, strict=False):
        assert trial.point == original.point
        assert trial.state == "running" or trial == original
    reopened.begin({"train.gamma": 1.0}, RANGES, 0)
    assert Journal(path).trials == reopened.trials


def test_a_write_that_fails_keeps_the_last_checkpoint(tmp_path):
    checkpoints = Checkpoints(str(tmp_path))
    checkpoints.save(0, {"step": 1}, SETTINGS)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"trial-0\.pt"):
            checkpoints.save(0, {"step": 2, "weights": torch.zeros(1 << 20)}, SETTINGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints.load(0, SETTINGS) == {"step": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["trial-0.pt"]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:999], lambda b: b[:5000] + b"\1" + b[5001:], lambda b: b""]
)
def test_a_damaged_checkpoint_is_named(tmp_path, damage):
    checkpoints, path = Checkpoints(str(tmp_path)), tmp_path / "trial-3.pt"
    checkpoints.save(3, {"weights": torch.zeros(5000)}, SETTINGS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StudyError, match=r"trial-3\.pt is damaged"):
        checkpoints.load(3, SETTINGS)


def foreign_lock(beat):
    return json.dumps({"token": "t", "host": "far", "processes": "other", "pid": 1, "beat": beat})


def test_a_live_holder_on_another_host_is_respected(tmp_path):
    lock = tmp_path / "lock"
    lock.write_text(foreign_lock(0))
    beat = threading.Timer(0.3, lambda: (tmp_path / "next").replace(lock))
    (tmp_path / "next").write_text(foreign_lock(1))
    beat.start()
    with pytest.raises(InputError, match="process 1 on far"), exclusive(lock, print):
        pass


@pytest.mark.parametrize("content", [foreign_lock(0), ""])
def test_a_dead_hosts_lock_expires(tmp_path, content):
    lock = tmp_path / "lock"
    lock.write_text(content)
    with exclusive(lock, print, expiry=0.3):
        assert json.loads(lock.read_text())["host"] != "far"
    assert not lock.exists()


def test_a_driver_that_was_taken_for_dead_stops(tmp_path):
    lock = tmp_path / "lock"
    with pytest.raises(StudyError, match="took over"), exclusive(lock, print):
        lock.write_text(foreign_lock(0))
        for _ in range(300):
            threading.Event().wait(0.1)
    assert lock.read_text() == foreign_lock(0)
