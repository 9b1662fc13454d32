"""Says what a plan has chosen, beyond the data, model and threat that every study shows."""

from study.evaluation.autoattack import TITLES
from study.results.console import duration, say
from study.settings.space import Space, label


def show_recipe(space: Space) -> None:
    base, train = space.base, space.base.train
    balanced = ", classes drawn equally" * base.data.balance
    say(
        f"Plan        {duration(3600 * (base.search.hours or 0))} in all. A trial passes "
        f"{train.epochs * train.passes_per_epoch:.3g} times over the images, in batches of "
        f"{train.batch_size}, and is validated {train.epochs} times."
    )
    if start := next(iter(space.starts()), None):
        values = ", ".join(f"{label(key)} {value}" for key, value in start.items())
        say(f"            The first has {values}.")
    say(f"            Augmentation: {base.data.augment}{balanced}.")
    say(f"            Scoring: {TITLES[base.evaluate.preset]}.")
