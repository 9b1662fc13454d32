"""Says what is about to run."""

from study.results.console import say
from study.robust.classifier import Architecture
from study.robust.materials import Materials
from study.settings.ranges import Choices
from study.settings.space import Space

NORMS = {"linf": "L∞", "l2": "L2"}


def radius(epsilon: float) -> str:
    return f"{epsilon:.4g} ({epsilon * 255:.3g}/255)"


def describe_architecture(architecture: Architecture) -> str:
    size = architecture.image_size
    text = f"{architecture.name} at {size}×{size}"
    if architecture.tokens:
        text += (
            f", patch {architecture.patch_size} ({architecture.tokens} patch tokens), "
            f"depth {architecture.depth}"
        )
    return text


def show_plan(space: Space, materials: Materials) -> None:
    base, data = space.base, materials.data(space.base)
    names = ", ".join(data.classes[:10]) + (", ..." if len(data.classes) > 10 else "")
    say(f"Data        {base.data.source}")
    say(
        f"Images      {len(data.train):,} training, {len(data.val):,} validation, "
        f"{len(data.test):,} test"
    )
    say(f"Classes     {len(data.classes)}: {names}")
    if skipped := materials.passed_over:
        say(f"Passed over {len(skipped):,} (no class's image), such as {', '.join(skipped[:3])}")
    for model in space.models():
        weights = model.weights or ("pretrained" if model.pretrained else "random weights")
        say(f"Model       {describe_architecture(materials.architecture(model))}, {weights}")
    options = space.ranges.get("train.epsilon")
    joiner = " or " if isinstance(options, Choices) else " to "
    radii = joiner.join(map(radius, options.extremes if options else [base.train_epsilon]))
    say(
        f"Threat      {NORMS[base.evaluate.norm]}, scored at ε = {radius(base.evaluate.epsilon)}, "
        f"trained at {radii}"
    )
