import subprocess
import sys

import pytest

from study.command import finish
from study.errors import InputError
from study.files import check_writable
from tests.helpers import environment

IMPORT_ALL = """
import os, pkgutil, importlib
import mlflow, optuna, ray.tune, ray.train.torch, sklearn, timm
before = dict(os.environ)
import study
for module in pkgutil.walk_packages(study.__path__, "study."):
    importlib.import_module(module.name)
assert dict(os.environ) == before, dict(os.environ).items() ^ before.items()
"""


@pytest.mark.integration
def test_importing_changes_no_environment_variable():
    subprocess.run([sys.executable, "-c", IMPORT_ALL], env=environment(), check=True)


def test_running_out_of_memory_is_a_plain_error(capsys, monkeypatch):
    import torch

    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    with pytest.raises(SystemExit, match="1"):
        finish(lambda: torch.empty(2**50, dtype=torch.uint8))
    assert "out of memory" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, which even root cannot write to")
def test_a_read_only_output_is_refused(tmp_path):
    (tmp_path / "locked").symlink_to("/proc")
    with pytest.raises(InputError, match="cannot write to"):
        check_writable(tmp_path / "locked" / "model")
