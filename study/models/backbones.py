"""timm networks with their starting weights: from the hub, from a file, or random."""

import logging
import math
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed
from timm.models import Eva, VisionTransformer, load_state_dict, split_model_name_tag
from torch import Tensor, nn

from study.errors import InputError, cause, nearest

# timm's models share methods such as `get_classifier`, but no base class.
Net = Any


def is_vit(net: Net) -> bool:
    """Whether the network's patch size and depth can be changed."""
    return isinstance(net, VisionTransformer | Eva) and type(net.patch_embed) is PatchEmbed


def create(name: str, pretrained: bool = False, seed: int = 0) -> Net:
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        hint = nearest(architecture, timm.list_models())
        raise InputError(f"model.name: timm has no model {name!r}.{hint}")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        raise InputError(f"model.name: timm has no weights {name!r}. It has: {', '.join(tagged)}.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            return timm.create_model(name, pretrained=pretrained).eval()
        except Exception as error:  # The hub client raises many unrelated types.
            raise InputError(
                f"model.name: cannot get the pretrained weights of {name!r} ({cause(error)}). "
                "Check the connection to huggingface.co, or point model.weights at a local file."
            ) from None


def read_weights(path: str | Path) -> dict[str, Tensor]:
    """A safetensors or PyTorch file. Pickled code in it is refused, never run."""
    if not Path(path).is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        weights = load_state_dict(str(path), weights_only=True)
    except Exception as error:  # Each way of being damaged has an error type of its own.
        raise InputError(
            f"{path} is not a safetensors file, or a PyTorch file of plain tensors "
            f"({cause(error)[:160]}). Pickled code is never run: save a state_dict instead."
        ) from None
    if strays := [key for key, value in weights.items() if not isinstance(value, Tensor)]:
        raise InputError(f"{path} must hold only tensors, but {strays[0]!r} is none.")
    return weights


def from_file(name: str, path: str | Path, need_head: bool) -> Net:
    """The named network, in the shape that the file's weights have."""
    net, weights = create(name), read_weights(path)
    head = next((key for key, part in net.named_modules() if part is net.get_classifier()), "")
    if f"{head}.weight" in weights:
        net.reset_classifier(len(weights[f"{head}.weight"]))
    elif not need_head:
        weights |= net.get_submodule(head).state_dict(prefix=f"{head}.") if head else {}
    if is_vit(net):
        _take_geometry(net, weights)
    load_exactly(net, weights, f"The weights in {path} do not fit {name}")
    return net.eval()


def _take_geometry(net: Net, weights: dict[str, Tensor]) -> None:
    kernel, positions = weights.get("patch_embed.proj.weight"), weights.get("pos_embed")
    if kernel is None or positions is None or net.pos_embed is None or positions.ndim != 3:
        return
    prefix = net.pos_embed.shape[1] - net.patch_embed.num_patches
    patch, grid = kernel.shape[-1], math.isqrt(max(1, positions.shape[1] - prefix))
    net.set_input_size(img_size=(grid * patch,) * 2, patch_size=(patch,) * 2)
    depth = len({key.split(".")[1] for key in weights if key.startswith("blocks.")})
    net.blocks = net.blocks[: depth or None]


def load_exactly(net: nn.Module, weights: dict[str, Tensor], complaint: str) -> None:
    """Load all weights or refuse, so that no layer is ever left random."""
    expected = net.state_dict()
    problems = [
        f"{key} is {tuple(weights[key].shape)}, not {tuple(tensor.shape)}"
        if key in weights
        else f"{key} is missing"
        for key, tensor in expected.items()
        if key not in weights or weights[key].shape != tensor.shape
    ] + [f"{key} is not expected" for key in weights if key not in expected]
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise InputError(f"{complaint}: {'; '.join(problems[:3])}{more}.")
    net.load_state_dict(weights)
