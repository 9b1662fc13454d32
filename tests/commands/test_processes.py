import os
import subprocess
import sys

import psutil
import pytest

from study.errors import StudyError
from study.processes import process_pool
from tests.processes import is_alive, wait_until

BUSY_PARENT = """
import time
from study.processes import process_pool
with process_pool(2, "fork", lambda: time.sleep, "") as submit:
    work = submit(600)
    print(flush=True)
    work.result()
"""


def test_a_killed_process_is_a_plain_error():
    pool = process_pool(2, "fork", lambda: os._exit, "no memory")
    with pytest.raises(StudyError, match="no memory"), pool as submit:
        submit(1).result()


def test_an_interruption_does_not_wait_for_half_a_result():
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt), process_pool(2, "fork", lambda: bytes, "") as submit:
            results = [submit(20 << 20) for _ in range(10)]
            results[1].result()
            raise KeyboardInterrupt
        assert all(result.done() for result in results)


def test_busy_processes_end_with_a_killed_parent():
    with psutil.Popen([sys.executable, "-c", BUSY_PARENT], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = parent.children()
        parent.kill()
    assert len(children) == 2
    wait_until(lambda: not any(map(is_alive, children)))
