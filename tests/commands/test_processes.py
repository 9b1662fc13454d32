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
with process_pool(2, "fork", "") as pool:
    work = pool.map(time.sleep, [600] * 4)
    print(flush=True)
    list(work)
"""


def test_a_killed_process_is_a_plain_error():
    with pytest.raises(StudyError, match="no memory"), process_pool(2, "fork", "no memory") as pool:
        pool.submit(os._exit, 1).result()


def test_busy_processes_end_with_a_killed_parent():
    with psutil.Popen([sys.executable, "-c", BUSY_PARENT], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = parent.children()
        parent.kill()
    assert len(children) == 2
    wait_until(lambda: not any(map(is_alive, children)))
