"""The models that a plan chooses from, cheapest first."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from study.errors import InputError
from study.models import backbones
from study.models.adaptation import SMALLEST_IMAGE
from study.models.folder import folder_of, load_model
from study.settings.sections.model import ModelSettings

TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
SMALL = "vit_small_patch16_224.augreg_in21k_ft_in1k"
BASE = "vit_base_patch16_224.augreg_in21k"


class Size(NamedTuple):
    name: str
    share_of_blocks: float
    grid: int
    """Patches along an image's side."""
    least_passes: float
    """With time for fewer passes over the images, the next smaller model is the better buy."""


SIZES = (
    Size(TINY, 1 / 3, 4, 0),
    Size(TINY, 1 / 2, 4, 0.25),
    Size(TINY, 1 / 2, 8, 0.5),
    Size(TINY, 1, 8, 5),
    Size(SMALL, 1, 8, 30),
    Size(BASE, 1, 8, 40),
    Size(BASE, 1, 14, 40),
)
BLOCKS, PATCHES = 12, range(4, 17)


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, Any]
    least_passes: float = field(default=0, compare=False)


def candidates(given: set[str], model: ModelSettings, side: int) -> list[Candidate]:
    """What is `given` stays. `side` is the images' usual one."""

    def left_open(values: dict[str, Any]) -> dict[str, Any]:
        return {f"model.{k}": v for k, v in values.items() if f"model.{k}" not in given}

    if model.weights and (folder := folder_of(model.weights)):
        own = load_model(folder).architecture
        shape = {"name": own.name, "patch_size": own.patch_size, "depth": own.depth}
        return [Candidate(left_open(shape | {"image_size": own.network_size}))]
    net = _users_network(given, model)
    side = max(SMALLEST_IMAGE, min(side, model.max_image_size or side))
    found = [Candidate(left_open(_sized(s, net, model, side)), s.least_passes) for s in SIZES]
    return [each for place, each in enumerate(found) if each not in found[:place]]


def _users_network(given: set[str], model: ModelSettings) -> backbones.Net | None:
    if not model.weights:
        return backbones.create(model.name) if "model.name" in given else None
    if "model.name" not in given:
        raise InputError("model.weights: a file needs model.name, the network that it is for.")
    return backbones.from_file(model.name, model.weights, False, model.weights_key)[0]


def _sized(size: Size, net: backbones.Net, model: ModelSettings, side: int) -> dict[str, Any]:
    name, share, grid, _ = size
    if net and not backbones.is_vit(net):
        is_fixed = net.pretrained_cfg.get("fixed_input_size")
        return {} if is_fixed else {"image_size": min(side, PATCHES[-1] * grid)}
    patches = [model.patch_size] if model.patch_size else list(PATCHES)
    wanted = model.image_size or min(side, patches[-1] * grid)
    tilings = [(max(2, round(wanted / patch)) * patch, patch) for patch in patches]
    if model.image_size:
        tilings = [(wanted, patch) for patch in range(1, wanted + 1) if wanted % patch == 0]
        tilings = [pair for pair in tilings if pair[1] >= PATCHES[0]]
    # Resampling blurs small images, so it must buy a grid that is clearly closer.
    image_size, patch = min(
        tilings, key=lambda t: abs(math.log(t[0] / t[1] / grid)) + 0.3 * (t[0] != wanted)
    )
    depth = max(1, round(share * (len(net.blocks) if net else BLOCKS)))
    return {"name": name, "image_size": image_size, "patch_size": patch, "depth": depth}
