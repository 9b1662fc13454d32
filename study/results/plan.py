"""Says what is about to run."""

import math

import numpy as np

from study.data.sources import describe_conflicts
from study.data.splits import Split, Splits
from study.errors import some
from study.models.classifier import Architecture
from study.results.console import say
from study.results.wording import NORMS, plural, radius
from study.settings.ranges import Choices
from study.settings.sections.data import DataSettings
from study.settings.space import Space
from study.training.inputs import Inputs

UNEVEN = 3


def describe_architecture(architecture: Architecture) -> str:
    size = architecture.image_size
    text = f"{architecture.name} at {size}×{size}"
    if inner := architecture.resized_to:
        text += f", which it resizes to {inner}×{inner}"
    if architecture.tokens:
        text += (
            f", patch {architecture.patch_size} ({architecture.tokens} patch tokens), "
            f"depth {architecture.depth}"
        )
    return text


def show_plan(space: Space, inputs: Inputs) -> None:
    base = space.base
    _show_data(base.data, inputs, inputs.data(next(iter(space.variants.values())).base))
    if limits := [f"{k}: {v:,}" for k, v in base.flat().items() if k.endswith("limit") and v]:
        say(f"Limits      {', '.join(limits)}")
    for model in space.models():
        weights = model.weights or ("pretrained" if model.pretrained else "random weights")
        say(f"Model       {describe_architecture(inputs.architecture(model))}, {weights}")
    for note in inputs.weights_notes:
        say(f"            {note}")
    radii = "; ".join(dict.fromkeys(map(_training_radii, space.variants.values())))
    sizes = " or ".join(f"3×{size}×{size}" for size in sorted(inputs.splits))
    say(
        f"Threat      {NORMS[base.evaluate.norm]}, scored at ε = {radius(base.evaluate.epsilon)}, "
        f"trained at {radii}"
    )
    say(f"            ε applies to the {sizes} RGB values, from 0 to 1, that a model is given.")


def _training_radii(space: Space) -> str:
    options = space.ranges.get("train.epsilon")
    joiner = " or " if isinstance(options, Choices) else " to "
    return joiner.join(map(radius, options.extremes if options else [space.base.train_epsilon]))


def _show_data(settings: DataSettings, inputs: Inputs, data: Splits) -> None:
    say(f"Data        {settings.source}")
    for note in data.findings.notes:
        say(f"            {note}")
    val, test = (_count(name, getattr(data, name), data) for name in ("val", "test"))
    say(
        f"Images      {len(data.train):,} training, {val} validation"
        f"{' (trained on)' * data.trains_on_val}, {test} test"
    )
    if data.extra:
        say(f"Extra       {len(data.extra):,} images, as {settings.extra_ratio:.0%} of each batch")
    counts = _class_sizes(data.train, data)
    sizes_by_class = zip(
        counts, *(_class_sizes(s, data) for s in (data.val, data.test)), strict=True
    )
    listed = [
        f"{name} ({' / '.join(f'{size:,}' for size in own)})"
        for name, own in zip(data.classes, sizes_by_class, strict=True)
    ]
    say(f"Classes     {len(listed)}, with training / validation / test images: {some(listed, 10)}")
    if settings.balance:
        say("            Training draws them equally often.")
    elif counts.max() >= UNEVEN * counts.min():
        say(
            f"            They are uneven, from {counts.min():,} to {counts.max():,} images. "
            "data.balance: true draws them equally often."
        )
    for name, split in (("training", data.train), ("validation", data.val), ("test", data.test)):
        if absent := [data.classes[i] for i in np.flatnonzero(_class_sizes(split, data) == 0)]:
            say(f"            No {name} image is of: {some(absent, 10)}")
    least, most = (pick(inputs.sizes, key=math.prod) for pick in (min, max))
    sizes = " to ".join(dict.fromkeys(f"{width}×{height}" for width, height in (least, most)))
    how = "resized whole" if settings.resize == "whole" else "cropped to the centre"
    say(f"Sizes       {sizes}{' in a sample' * (least != most)}, {how}")
    if 8 < data.bit_depth != settings.bit_depth:
        say(f"Bit depth   {data.bit_depth}, so {2**data.bit_depth - 1:,} is white in 16-bit files")
    _show_left_out(data)


def _count(name: str, split: Split, data: Splits) -> str:
    """With the count before its limit, if that is more."""
    whole = data.findings.before_limit.get(name, 0)
    return f"{len(split):,}" + f" of {whole:,}" * (whole > len(split))


def _show_left_out(data: Splits) -> None:
    found = data.findings
    if found.copies == 1:
        say("Copies      1 image is a copy or near-copy of another.")
    elif found.copies:
        say(f"Copies      {found.copies:,} images are copies or near-copies of others.")
    for name, copies in data.duplicates.items():
        say(f"            {plural(len(copies), 'image')} left out of {name}: {some(copies, 3)}")
    if found.conflicts:
        say(f"            {describe_conflicts(found.conflicts)}")
    if data.inherited:
        say(f"Inherited   The starting model has seen {plural(len(data.inherited), 'image')}.")
    for name, count in found.seen_by_parent.items():
        say(f"            {plural(count, 'image')} left out of {name}, as seen or as copies.")
    if count := found.validated_again:
        say(f"            {plural(count, 'image')} kept in val, for classes that have no others.")


def _class_sizes(split: Split, data: Splits) -> np.ndarray:
    return np.bincount(split.labels, minlength=len(data.classes))
