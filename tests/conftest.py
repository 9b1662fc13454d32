import os
import signal

import pytest
import torch
from hypothesis import settings

from study.models import backbones
from study.models.adaptation import adapt
from study.models.classifier import Architecture
from tests.helpers import PRETRAINED

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# No test may reach a developer's own cluster or tracking server, or report on its use.
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
    os.environ.pop(name, None)
os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def pretrained_backbone():
    return backbones.create(PRETRAINED, pretrained=True)


@pytest.fixture
def vit(pretrained_backbone):
    return adapt(pretrained_backbone, Architecture(PRETRAINED, 16, 4, 3), list("abcde"), seed=0)
