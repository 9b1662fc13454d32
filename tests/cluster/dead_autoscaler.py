"""Stops the autoscaler and the workers of the test cluster whose head has the given process id."""

import sys
from contextlib import suppress

import psutil
import pytest

from study.cluster import connection
from study.cluster.layout import await_layout
from study.cluster.pool import open_pool
from study.errors import StudyError
from study.settings.sections.search import SearchSettings
from tests.processes import descendants, wait_until


def version():
    return connection.autoscalers_report().last_seen_cluster_resource_state_version


def main(head):
    search = SearchSettings(gpus_per_worker=0, concurrent_trials=1, node_wait_seconds=600)
    with open_pool(search, 1, print) as pool:
        pool.submit(lambda worker: None).result(300)
        earlier = wait_until(version)
        wait_until(lambda: version() > earlier)  # An idle autoscaler is not silent.

        (autoscaler,) = (p for p in descendants(head) if "v2/monitor.py" in " ".join(p.cmdline()))
        autoscaler.suspend()  # `ray start --block` would end the head on its death.
        for process in descendants(autoscaler):  # The nodes that it has started.
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: len(connection.live_nodes()) == 1)
        connection.MOST_SECONDS_OF_SILENCE = 1
        with pytest.raises(StudyError, match="autoscaler has been silent"):
            pool.submit(lambda worker: None).result(120)
        with pytest.raises(StudyError, match="autoscaler has been silent"):
            await_layout(search, 1, print)


if __name__ == "__main__":
    main(psutil.Process(int(sys.argv[1])))
