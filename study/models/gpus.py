"""Which of this machine's GPUs torch can use. A GPU counts only once a kernel has run on it."""

import os
import platform
import shutil
import warnings
from collections.abc import Iterator
from functools import cache

import torch

from study.errors import cause
from study.logs import note


@cache
def why_unusable(index: int) -> str | None:
    """None if torch computes correctly on the GPU with this number."""
    if _is_apple_silicon():
        return "study runs on CUDA and ROCm, and not on Apple's GPU"
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Install a build that has it"
    # torch gives its reasons as warnings: an old driver, or a card that it has no kernels for.
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            ones = torch.ones(8, 8, device=torch.device("cuda", index))
            return None if (ones @ ones).sum().item() == 8**3 else "it computes wrongly"
        except Exception as error:  # Its first use raises RuntimeError, AssertionError and others.
            reasons = [cause(error), *(" ".join(str(each.message).split()) for each in said[:1])]
    return " ".join(reasons).removeprefix("RuntimeError: ")[:600].rstrip(".")


def gpus_present() -> int:
    """Usable or not. The system's tools show that there is one where torch sees none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        counted = torch.cuda.device_count()
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = _is_apple_silicon() or shutil.which("nvidia-smi")
    return counted or int(bool(has_driver) and not is_hidden)


def usable_gpus() -> Iterator[torch.device]:
    """Each is tried only when it is asked for, since that takes some of its memory for good."""
    for index in range(gpus_present()):
        if reason := why_unusable(index):
            note(ignoring(index, reason))
        else:
            yield torch.device("cuda", index)


def ignoring(gpu: int | str, reason: str) -> str:
    return f"GPU {gpu} is not used: {reason}."


def _is_apple_silicon() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")
