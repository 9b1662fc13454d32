"""CPU tensors that say they are on a GPU, and refuse what CUDA would.

It knows nothing of kernels, CUDA's autocast rules, NCCL or compiling, and sees neither backward
passes nor other threads.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import numpy as np
import torch
import torch._dynamo
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from study.models.gpus import why_unusable

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
# They may take tensors of two devices.
BRIDGES = {"copy_", "view_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__"}
# Their result's value or shape has to come back from the GPU.
WAITING = {"item", "tolist", "nonzero", "unique", "equal", "masked_select"}
WAITING |= {"__bool__", "__float__", "__int__", "__index__"}
RealGenerator = torch.Generator


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", CPU)


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def put(result, place):
    for tensor in tensors_in(result) if place != CPU else ():
        tensor.untyped_storage().place = place
    return result


def resolved(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


class Generator(RealGenerator):
    def __new__(cls, device=CPU):
        return RealGenerator.__new__(cls)

    def __init__(self, device=CPU):
        self.place = resolved(device)

    @property
    def device(self):
        return self.place


class Graph(TorchDispatchMode):
    """Replays the recorded operations on the very tensors that they were recorded with."""

    def __init__(self):
        super().__init__()
        self.record = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.record.append((operation, args, kwargs or {}, tensors_in(result)))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, args, kwargs, outputs in self.record:
                for old, new in zip(outputs, tensors_in(operation(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)

    def pool(self):
        return None

    def reset(self):
        self.record.clear()


class Cuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.may_wait, self.free_bytes = True, 1 << 33
        self.attention = set()
        """The batch size of each fused attention, and whether cuDNN's was allowed."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        kwargs.pop("pin_memory", None)
        if name == "__get__":
            place = place_of(args[0])
            told = {"device": place, "is_cuda": place != CPU, "is_cpu": place == CPU}
            key = function.__self__.__name__
            return told[key] if key in told and place != CPU else put(function(*args), place)
        if name in ("to", "cpu", "cuda"):
            return self._move(args[0], args[1:] if name == "to" else (name,), kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name in BRIDGES:
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            place = self._indexed(*args)
        else:
            place = self._common_place(name, tensors_in(args, kwargs))
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            place, kwargs["device"] = resolved(kwargs["device"]), CPU
        if kwargs.get("generator") and kwargs["generator"].device.type != place.type:
            raise RuntimeError(f"{name}: the generator is for another device than {place}")
        if place != CPU:
            if name in ("numpy", "__array__"):
                raise TypeError(f"can't convert {place} device type tensor to numpy")
            if name in WAITING or name in ("tensor", "as_tensor"):
                self._wait(name)
            if function is F.scaled_dot_product_attention:
                self.attention.add((len(args[0]), torch.backends.cuda.cudnn_sdp_enabled()))
        return put(function(*args, **kwargs), place)

    def _common_place(self, name, tensors):
        """A CPU scalar may join in, unless it is to hold the result."""
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        places = {
            place_of(each)
            for number, each in enumerate(tensors)
            if each.ndim or place_of(each) != CPU or (in_place and not number)
        }
        if len(places) > 1:
            raise RuntimeError(f"{name}: expected all tensors on the same device, not {places}")
        return places.pop() if places else CPU

    def _indexed(self, tensor, index, value=None):
        place = place_of(tensor)
        parts = index if isinstance(index, tuple) else (index,)
        indices = [torch.as_tensor(i) for i in parts if isinstance(i, Tensor | list | np.ndarray)]
        if any(each.ndim and place_of(each) not in (CPU, place) for each in indices):
            raise RuntimeError("indices should be on the CPU or on the same device as the tensor")
        if indices and isinstance(value, Tensor):
            self._common_place("index_put", [tensor, value])
        if place != CPU and any(i.dtype == torch.bool or place_of(i) == CPU for i in indices):
            self._wait("indexing")
        return place

    def _move(self, tensor, args, kwargs):
        copy, source = kwargs.pop("copy", False), place_of(tensor)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        place = resolved(device) if device else source
        if args and isinstance(args[0], Tensor):
            place = place_of(args[0])
        if place != source and not non_blocking:
            self._wait("copying")
        layout = layout or torch.preserve_format
        moved = tensor.to(dtype or tensor.dtype, copy=copy or place != source, memory_format=layout)
        return put(moved, place)

    def _wait(self, name):
        if not self.may_wait:
            raise RuntimeError(f"{name} called a synchronizing CUDA operation")

    @contextmanager
    def capture(self, graph, *args, **kwargs):
        with mock.patch.object(self, "may_wait", False), graph:
            yield


@contextmanager
def pretend_cuda(capability=(9, 0), count=1):
    cuda, autocast, by_device = Cuda(), torch.autocast, torch._C._group_tensors_by_device_and_dtype

    def grouped(*args):
        """torch's C++ sees the true device."""
        groups = by_device(*args).items()
        return {(place_of(group[0][0][0]), dtype): group for (_, dtype), group in groups}

    def set_mode(mode):
        cuda.may_wait = mode != "error"

    answers = {
        "is_available": True,
        "device_count": count,
        "current_device": 0,
        "get_device_capability": capability,
        "get_device_name": "Pretend GPU",
        "is_current_stream_capturing": False,
        "get_sync_debug_mode": "default",
    }
    ignored = ("set_device", "synchronize", "get_rng_state", "set_rng_state", "Stream")
    answers |= dict.fromkeys((*ignored, "manual_seed_all", "empty_cache"))
    stand_ins = {f"torch.cuda.{k}": lambda *_, v=v, **__: v for k, v in answers.items()} | {
        "torch.cuda.mem_get_info": lambda device: (cuda.free_bytes, cuda.free_bytes),
        "torch.cuda.set_sync_debug_mode": set_mode,
        "torch.cuda.device": nullcontext,
        "torch.cuda.stream": nullcontext,
        "torch.cuda.CUDAGraph": Graph,
        "torch.cuda.graph": cuda.capture,
        "torch.backends.cuda.is_built": lambda: True,
        "torch.accelerator.current_accelerator": lambda **_: None,
        "torch._C._group_tensors_by_device_and_dtype": grouped,
        "torch.Generator": Generator,
        "torch.autocast": lambda kind, *args, **kwargs: autocast("cpu", *args, **kwargs),
    }
    with ExitStack() as stack:
        for target, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(target, stand_in))
        why_unusable.cache_clear()
        stack.callback(why_unusable.cache_clear)
        torch.backends.cuda.enable_cudnn_sdp(True)
        yield stack.enter_context(cuda)
