"""timm networks with their starting weights: from the hub, from a file, or random."""

import inspect
import logging
import math
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed
from timm.models import (
    Eva,
    SwinTransformer,
    VisionTransformer,
    model_entrypoint,
    split_model_name_tag,
)
from torch import nn

from study.errors import InputError, cause, nearest, some
from study.models.weights import Tensors, read_weights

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
    for library in ("huggingface_hub", "timm"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            return timm.create_model(name, pretrained=pretrained).eval()
        except Exception as error:  # The hub client raises many unrelated types.
            raise InputError(
                f"model.name: cannot get the pretrained weights of {name!r} ({cause(error)}). "
                "Check the connection to huggingface.co, or point model.weights at a local file."
            ) from None


def from_file(
    name: str,
    path: str | Path,
    need_head: bool,
    key: str | None = None,
    image_size: int | None = None,
) -> tuple[Net, list[str]]:
    """The named network in the shape of the file's weights, and notes on how they were read.

    `need_head` means that it will be scored as it is, so the file must give all of it.
    """
    net, option = create(name), "--weights-key" if need_head else "model.weights_key"
    found = read_weights(Path(path), net.state_dict().keys(), key, option)
    if need_head and found.strays and not key:
        raise InputError(
            f"{path} has tensors beside the network under {found.key}: {some(found.strays, 5)}. "
            f"If the model's output does not depend on them, pass {option} {found.key}. If it "
            "does, build the model in Python and call study.evaluate_model."
        )
    if found.normalisation:
        mean, std = found.normalisation
        net.pretrained_cfg = net.pretrained_cfg | {"mean": mean, "std": std}
    _take_geometry(net, found.tensors, image_size)
    weights = _translated(net, name, found.tensors, may_resample=not need_head)
    head = next((key for key, part in net.named_modules() if part is net.get_classifier()), "")
    if f"{head}.weight" in weights:
        net.reset_classifier(len(weights[f"{head}.weight"]))
    elif not need_head:
        weights |= net.get_submodule(head).state_dict(prefix=f"{head}.") if head else {}
    load_exactly(net, weights, f"The weights in {path} do not fit {name}")
    return net.eval(), found.notes(option)


def _translated(net: Net, name: str, weights: Tensors, may_resample: bool) -> Tensors:
    """Under timm's names, and without the tensors that timm's own loader drops."""
    expected = net.state_dict()
    if weights.keys() - expected.keys():
        # The filters resample what is of another shape, which would make it another model.
        misfits = {} if may_resample or "register_tokens" in weights else _misfits(net, weights)
        with redirect_stdout(None), suppress(Exception):  # `load_exactly` says what does not fit.
            weights = _checkpoint_filter(net, name)(dict(weights), net) | misfits
    computed = {key for key, _ in net.named_buffers()} - expected.keys()
    counters = {key: t for key, t in expected.items() if key.endswith("num_batches_tracked")}
    return counters | {key: t for key, t in weights.items() if key not in computed}


def _checkpoint_filter(net: Net, name: str) -> Callable[[Tensors, Net], Tensors]:
    for owner in (model_entrypoint(split_model_name_tag(name)[0]), type(net)):
        if found := getattr(inspect.getmodule(owner), "checkpoint_filter_fn", None):
            is_for_vits = "adapt_layer_scale" in inspect.signature(found).parameters
            return partial(found, adapt_layer_scale=True) if is_for_vits else found
    return lambda weights, net: weights


def _misfits(net: Net, weights: Tensors) -> Tensors:
    """The tensors of another size than the network's, other than the head's."""
    head = net.pretrained_cfg.get("classifier") or ()
    return {
        key: weights[key]
        for key, tensor in net.state_dict().items()
        if key in weights and weights[key].numel() != tensor.numel() and not key.startswith(head)
    }


def _take_geometry(net: Net, weights: Tensors, image_size: int | None) -> None:
    """Change the network to the sizes that the weights were trained at."""
    if is_vit(net):
        _take_patches(net, weights)
    elif isinstance(net, SwinTransformer):
        take_windows(net, weights, image_size)
    elif image_size and hasattr(net, "set_input_size") and _misfits(net, weights):
        set_size(net, image_size)


def _take_patches(net: Net, weights: Tensors) -> None:
    kernel, positions = weights.get("patch_embed.proj.weight"), weights.get("pos_embed")
    if kernel is None or kernel.ndim != 4:
        return
    patch, grid = kernel.shape[-1], net.patch_embed.grid_size[0]
    if positions is not None and net.pos_embed is not None and positions.ndim == 3:
        prefix = net.pos_embed.shape[1] - net.patch_embed.num_patches
        grid = math.isqrt(max(1, positions.shape[1] - prefix))
    net.set_input_size(img_size=(grid * patch,) * 2, patch_size=(patch,) * 2)
    depth = len({key.split(".")[1] for key in weights if key.startswith("blocks.")})
    net.blocks = net.blocks[: depth or None]


def take_windows(net: Net, weights: Tensors, image_size: int | None) -> None:
    """Give each stage of a Swin the window that its table of positions is for."""
    if not issubclass(type(net), SwinTransformer):
        return
    key = "layers.{}.blocks.0.attn.relative_position_bias_table"
    tables = [weights.get(key.format(stage)) for stage in range(len(net.layers))]
    windows = [(math.isqrt(len(table)) + 1) // 2 for table in tables if table is not None]
    if len(windows) == len(tables) and (image_size or _misfits(net, weights)):
        # The last stage's window usually spans the image, and can never be larger.
        smallest = windows[-1] * net.patch_embed.patch_size[0] * 2 ** (len(windows) - 1)
        squares = [(window, window) for window in windows]
        for size in filter(None, (image_size, smallest)):
            # One window is cut down for each stage as needed, and every timm release takes one.
            set_size(net, size, window_size=squares[0] if max(squares) == squares[0] else squares)
            if not _misfits(net, weights):
                return


def set_size(net: Net, size: int, **options: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # Of timm's own use of torch.
        net.set_input_size(img_size=(size, size), **options)
    net.pretrained_cfg = net.pretrained_cfg | {"input_size": (3, size, size)}


def load_exactly(net: nn.Module, weights: Tensors, complaint: str) -> None:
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
