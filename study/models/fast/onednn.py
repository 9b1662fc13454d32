"""Whether torch's private oneDNN operators do what the packed layers expect of them."""

from functools import cache
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from study.errors import cause
from study.logs import note
from study.models.fast.agreement import ROUNDING_ERROR, compare
from study.models.fast.packed_blocks import PackedBlocks
from study.models.fast.packed_convolution import PackedConvolution


@cache
def onednn_works() -> bool:
    """Tried once in a process, since any release of torch may change them."""
    try:
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            torch.default_generator.manual_seed(0)
            reason = None if _packed_layers_agree() else "they give other results"
    except Exception as error:  # An operator may be gone, or take other arguments.
        reason = cause(error)
    if reason:
        note(f"oneDNN's packed layers are not used with torch {torch.__version__}: {reason}.")
    return reason is None


def _packed_layers_agree() -> bool:
    block, layer = Block(32, 2, qkv_bias=True), nn.Conv2d(4, 8, 3, 2, 1)
    for module in (block, layer):
        module.eval().requires_grad_(False).bfloat16()
    tokens, maps = torch.randn(4, 5, 32), torch.randn(4, 4, 8, 8)
    cases = [(PackedBlocks([block], pack), block, tokens) for pack in (False, True)]

    def agrees(packed: Any, plain: nn.Module, sample: Tensor) -> bool:
        def flat(part: Any) -> Any:
            return lambda inputs: part(inputs.bfloat16()).flatten(1).float()

        return compare(flat(packed), flat(plain), sample).within(ROUNDING_ERROR)

    convolution = PackedConvolution(layer, maps.shape)
    return all(agrees(*case) for case in (*cases, (convolution, layer, maps)))
