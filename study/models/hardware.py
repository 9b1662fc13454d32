"""What this machine is fast at."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def best_device() -> torch.device:
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def true_float32() -> Iterator[None]:
    """On a GPU, float32 convolutions and products may otherwise be rounded to TensorFloat-32."""
    switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = f"CPU, {torch.get_num_threads()} threads"
    return f"{name}, {str(fast_dtype(device)).removeprefix('torch.')}"


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each activation, only to fault it in again a moment later."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    # A copy, since arrays that arrive through Ray are read-only.
    tensor = torch.from_numpy(array.copy())
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def to_images(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Bytes or floats as float32 in [0, 1]."""
    images = to_device(pixels, device)
    return images / 255 if images.dtype == torch.uint8 else images.float()


def attack_batch_size(image_side: int, device: torch.device) -> int:
    """Enough images to keep the device busy, and on a CPU few enough to stay in its cache."""
    if device.type == "cuda":
        return max(32, min(512, 2**21 // image_side**2))
    return max(8, min(256, 2**16 // image_side**2))
