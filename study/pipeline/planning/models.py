"""The models that a plan chooses from, cheapest first."""

import math
from dataclasses import asdict
from typing import Any

from study.models import backbones
from study.models.folder import folder_of, load_model
from study.settings.sections.model import ModelSettings

TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
SMALL = "vit_small_patch16_224.augreg_in21k_ft_in1k"
BASE = "vit_base_patch16_224.augreg_in21k"
# A name, the share of its blocks, and the patches along an image's side.
SIZES = (
    (TINY, 1 / 3, 4),
    (TINY, 1 / 2, 4),
    (TINY, 1 / 2, 8),
    (TINY, 1, 8),
    (SMALL, 1, 8),
    (BASE, 1, 8),
    (BASE, 1, 14),
)
BLOCKS, PATCHES = 12, range(4, 17)


def candidates(given: set[str], model: ModelSettings, side: int) -> list[dict[str, Any]]:
    """Each one's `model` settings. What is `given` stays, and `side` is the images' usual one."""
    if model.weights and (folder := folder_of(model.weights)):
        own = asdict(load_model(folder).architecture)
        sizes = [{key: own[key] for key in ("name", "patch_size", "depth")}]
        sizes[0]["image_size"] = own["resized_to"] or own["image_size"]
    else:
        net = backbones.create(model.name) if "model.name" in given else None
        sizes = [_sized(size, net, model, side) for size in SIZES]
    found = [
        {f"model.{k}": v for k, v in size.items() if f"model.{k}" not in given} for size in sizes
    ]
    return [each for place, each in enumerate(found) if each not in found[:place]]


def _sized(
    size: tuple[str, float, int],
    net: backbones.Net | None,
    model: ModelSettings,
    side: int,
) -> dict[str, Any]:
    name, share, grid = size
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
