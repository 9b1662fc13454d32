"""Two Ray nodes, S3, PostgreSQL and an MLflow server, in network namespaces with no route out.

It needs root, `ip`, and `weed`, `initdb` and `postgres` on the PATH.
"""

import ctypes
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from pyarrow import fs

from tests.helpers import environment
from tests.processes import answers, kill_tree, wait_until

HEAD, NODE = "10.77.0.1", "10.77.0.2"
RAY = str(Path(sys.executable).with_name("ray"))
# `ray start` makes no token of its own.
TOKEN = {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
ON_RAY = TOKEN | {"RAY_ADDRESS": f"{HEAD}:6379"}
SERVICES = ON_RAY | {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5000"}
S3 = {
    "AWS_ENDPOINT_URL": f"http://{HEAD}:8333",
    "AWS_ACCESS_KEY_ID": "study",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",  # Tests wait for lines in the logs.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # A local study turns it off, to stay on loopback.
}
ENVIRONMENT = SERVICES | S3 | QUIET


def is_possible():
    programs = ("ip", "weed", "initdb", "postgres")
    return sys.platform == "linux" and os.geteuid() == 0 and all(map(shutil.which, programs))


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@contextmanager
def namespace():
    name = f"study-{uuid.uuid4().hex[:8]}"
    ip("netns", "add", name)
    try:
        ip("-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        for pid in ip("netns", "pids", name).split():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(int(pid)).kill()
        ip("netns", "delete", name)


@contextmanager
def inside(name):
    """Moves this thread, and the processes that it starts, into a namespace."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", name).open() as away:
        assert setns(away.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), 0) == 0


class Cluster(ExitStack):
    """While it is open, the caller is on the head. The node cannot see `self.private`."""

    def __enter__(self):
        with ExitStack() as stack:
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="c")))
            self.root.chmod(0o755)
            self.private = self.root / "private"
            self.private.mkdir()
            head, self.node_namespace = (stack.enter_context(namespace()) for _ in range(2))
            self.head_namespace = head
            peer = ("peer", "name", "link0", "netns", self.node_namespace)
            ip("-n", head, "link", "add", "link0", "type", "veth", *peer)
            for name, address in ((head, HEAD), (self.node_namespace, NODE)):
                ip("-n", name, "address", "add", f"{address}/24", "dev", "link0")
                ip("-n", name, "link", "set", "link0", "up")
            stack.enter_context(inside(head))
            self.push(stack.pop_all())
        return self

    def start(self, name, *command, env=None, **options):
        with (self.root / f"{name}.log").open("a") as log:
            process = psutil.Popen(
                list(map(str, command)),
                env=environment(S3 | QUIET | (env or {})),
                cwd=self.root,
                stdout=log,
                stderr=subprocess.STDOUT,
                **options,
            )
        self.callback(kill_tree, process)
        return process

    def start_all(self):
        self.start_head("--num-cpus=1")
        self.start_s3()
        self.start_postgres()
        self.start_mlflow()
        self.start_node()
        wait_until(lambda: answers("127.0.0.1", 5000))

    def start_head(self, *options, env=None):
        self.head = self.start(
            "head",
            *(RAY, "start", "--head", "--block", f"--node-ip-address={HEAD}", "--port=6379"),
            *("--include-dashboard=false", f"--temp-dir={self.private}/ray", *options),
            env=TOKEN | (env or {}),
        )
        log = self.root / "head.log"
        wait_until(lambda: self.head.poll() is not None or "runtime started" in log.read_text())
        assert self.head.poll() is None, log.read_text()

    def start_node(self, *options):
        hide = f'mount -t tmpfs none {self.private} && exec "$@"'
        self.node = self.start(
            "node",
            *("ip", "netns", "exec", self.node_namespace, "sh", "-c", hide, "sh"),
            *(RAY, "start", "--block", f"--address={HEAD}:6379", f"--node-ip-address={NODE}"),
            *(options or ["--num-cpus=1"]),
            env=TOKEN,
        )

    def start_s3(self):
        (self.root / "s3").mkdir()
        options = (f"-ip={HEAD}", "-dir=s3", "-master.volumeSizeLimitMB=256", "-volume.max=50")
        self.start("s3", "weed", "server", "-s3", *options)
        wait_until(lambda: answers(HEAD, 8333))
        self.s3 = fs.S3FileSystem(
            access_key=S3["AWS_ACCESS_KEY_ID"],
            secret_key=S3["AWS_SECRET_ACCESS_KEY"],
            region=S3["AWS_DEFAULT_REGION"],
            endpoint_override=S3["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )
        self.s3.create_dir("studies")

    def start_postgres(self):
        data = self.root / "postgres"
        data.mkdir()
        shutil.chown(data, "nobody")
        initdb = self.start("postgres", "initdb", "-D", data, "-U", "mlflow", "-N", user="nobody")
        assert initdb.wait() == 0, (self.root / "postgres.log").read_text()
        self.start("postgres", "postgres", "-D", data, "-k", data, user="nobody")
        wait_until(lambda: "ready to accept" in (self.root / "postgres.log").read_text())

    def start_mlflow(self):
        self.mlflow = self.start(
            "mlflow",
            *(sys.executable, "-m", "mlflow", "server", "--workers=1", "--port=5000"),
            "--backend-store-uri=postgresql+psycopg2://mlflow@127.0.0.1/postgres",
            f"--artifacts-destination={self.root}/artifacts",
        )

    def preempt_node(self):
        """As a cloud does it: a notice first, and then the node is gone."""
        (node,) = self._ask(
            f"*(n['NodeID'] for n in ray.nodes() if n['Alive'] and n['NodeName'] == '{NODE}')"
        )
        notice = ("--reason=DRAIN_NODE_REASON_PREEMPTION", "--deadline-remaining-seconds=1")
        options = (f"--address={HEAD}:6379", f"--node-id={node}", "--reason-message=test", *notice)
        assert self.start("drain", RAY, "drain-node", *options, env=TOKEN).wait() == 0
        time.sleep(1)
        kill_tree(self.node)

    def assert_nothing_is_left(self):
        with suppress(AssertionError):
            wait_until(lambda: not self.leftovers(), 45)
        assert not (left := self.leftovers()), left

    def leftovers(self):
        """The actors and placement groups that are still on the cluster."""
        actors = "ray._private.state.actors().values()"
        groups = "ray.util.placement_group_table().values()"
        names = self._ask(
            f"*(a['ActorClassName'] for a in {actors} if a['State'] != 'DEAD'),"
            f"*(g['bundles'] for g in {groups} if g['state'] != 'REMOVED')"
        )
        # Ray Train makes one of these for the whole cluster, to stay.
        return [name for name in names if name != "_AutoscalingCoordinatorActor"]

    def _ask(self, values):
        script = f"import ray; ray.init(logging_level=40, log_to_driver=False); print({values})"
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=environment(ENVIRONMENT), text=True).split()
