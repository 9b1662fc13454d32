"""What this machine is fast at."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.models.gpus import usable_gpus

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def best_device() -> torch.device:
    return next(usable_gpus(), torch.device("cpu"))


def fast_dtype(device: torch.device) -> torch.dtype:
    """16 bits where the hardware has them. Emulated, they are slower than float32."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    native = torch.backends.mkldnn.is_available() and has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    is_low = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_low else None, enabled=is_low)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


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
        return max(32, min(512, 2**23 // image_side**2))
    return max(8, min(256, 2**16 // image_side**2))
