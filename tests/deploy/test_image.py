"""Builds the images with buildah. STUDY_BUILD_OPTIONS adds options, such as another base."""

import os
import shlex
import shutil
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from tests.helpers import LONG, ROOT, read_json, write_space
from tests.namespaces import namespace

pytestmark = [LONG, pytest.mark.skipif(not shutil.which("buildah"), reason="needs buildah")]


def buildah(*arguments, prefix=()):
    command = [*prefix, "buildah", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def build(context, *options):
    own = shlex.split(os.environ.get("STUDY_BUILD_OPTIONS", ""))
    file = ("--file", context / "docker/Dockerfile", "--format=docker")
    return buildah("build", "--layers", "--isolation=chroot", *file, *own, *options, context)


@contextmanager
def container(image):
    """Yields a function that runs a command in the image, with no route out."""
    name = buildah("from", "--pull=never", "--name", uuid.uuid4().hex, image).strip()
    try:
        with namespace() as network:
            inside = ("nsenter", f"--net=/run/netns/{network}")
            yield lambda *command, options=(): buildah(
                "run", "--isolation=chroot", *options, name, "--", *command, prefix=inside
            )
    finally:
        buildah("rm", name)


def test_a_study_runs_in_the_cpu_image_as_its_own_user(tmp_path):
    unwanted = shutil.ignore_patterns(".venv", ".git", "studies", ".*_cache")
    context = shutil.copytree(ROOT, tmp_path / "context", ignore=unwanted)
    (context / ".env").write_text("PASSWORD=hunter2")
    build(context, "--build-arg=DEVICE=cpu", "--tag=study-test")
    (context / "study/errors.py").write_text(
        (ROOT / "study/errors.py").read_text() + "# Changed.\n"
    )
    rebuilt = build(context, "--build-arg=DEVICE=cpu", "--tag=study-test")
    assert "Successfully installed study-" in rebuilt and "Collecting torch" not in rebuilt

    (work := tmp_path / "work").mkdir()
    work.chmod(0o777)
    write_space(work, {"train.gamma": {"low": 1e-6, "high": 1e-4}, "search.trials": 2})
    with container("study-test") as run:
        assert run("id", "-u").strip() == "1000"
        assert ".env" not in run("ls", "-a", "/opt/source")
        assert "ray, version" in run("bash", "-lc", "ray --version")
        # On a GPU, Triton builds its launchers with the same compiler and headers.
        run("python", "-c", "import torch; torch.compile(torch.sin)(torch.ones(8))")
        arguments = ("--space", "/mnt/space.yaml", "--output", "/mnt/study")
        run("python", "-m", "study.run", *arguments, options=("--volume", f"{work}:/mnt"))
    assert read_json(work / "study/summary.json")["best"]["evaluation"]["clean"] > 0.5
    assert (work / "study/report.html").stat().st_uid == 1000


def test_the_mlflow_image_has_its_drivers_and_no_torch():
    build(ROOT, "--target=mlflow", "--tag=study-mlflow-test")
    with container("study-mlflow-test") as run:
        run("python", "-c", "import boto3, psycopg2, mlflow.server.auth")
        assert "torch" not in run("pip", "list") and run("id", "-u").strip() == "1000"
        run("tar", "--version")  # For `kubectl cp`.
