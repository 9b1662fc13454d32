"""What a study will cost, from a few steps timed on the workers that would run it."""

import math

from study.results.console import duration, say
from study.results.plan import show_plan
from study.robust.evaluation.ensemble import PRESETS, TITLES
from study.robust.materials import Materials
from study.robust.timing import VALIDATION_PASSES, Timing
from study.search.crews import hire
from study.search.driver import most_trials
from study.search.orders import TimeTrial, Workbench
from study.settings.space import Space

# Searched settings whose largest value makes a trial slowest or largest.
_COSTLY = ("epochs", "attack_steps", "batch_size", "epsilon", "depth", "image_size", "loss")


def estimate(space: Space) -> None:
    materials = Materials.gather(space)
    show_plan(space, materials)
    costliest = {
        key: (min if key == "model.patch_size" else max)(values)
        for key, options in space.ranges.items()
        if key.endswith((*_COSTLY, "patch_size")) and None not in (values := options.extremes)
    }
    settings, trials = space.at(costliest), most_trials(space)
    search, data = settings.search, materials.data(settings)
    with hire(search, Workbench(materials), trials, say) as crews:
        at_once = crews.capacity()
        # On every crew, so that they compete for cores and memory as they will in the study.
        orders = [crews.submit(TimeTrial(settings), lambda parts: parts[0]) for _ in range(at_once)]
        timing: Timing = max((order.result() for order in orders), key=lambda t: t.step_seconds)
        memory = "GPU memory" if crews.layout.gpus else "RAM"

    workers, classes = search.workers_per_trial, len(data.classes)
    validation = len(data.val) * timing.seconds_for(*VALIDATION_PASSES) / workers
    trial = timing.steps * timing.step_seconds + settings.train.epochs * validation
    searching = min(
        math.ceil(trials / at_once) * trial, max(trial, 3600 * (search.hours or math.inf))
    )
    finalists = min(search.finalists, trials)
    rescored = len(data.val) * finalists * (finalists > 1)
    tested = len(data.test) * len({settings.evaluate.epsilon, *settings.evaluate.curve})
    preset = settings.evaluate.preset
    rescoring = rescored * timing.attack_seconds(PRESETS["apgd"], classes) / (at_once * workers)
    testing = tested * timing.attack_seconds(PRESETS[preset], classes) / (at_once * workers)
    total = searching + rescoring + testing
    say("\nIf no trial is pruned and every image withstands every attack:")
    for name, value in {
        "One step": f"{timing.step_seconds:.3g} s",
        "One trial": duration(trial),
        f"{trials} trials": duration(searching),
        "Re-scoring": duration(rescoring),
        TITLES[preset]: duration(testing),
        "Whole study": f"{total / 3600:.3g} hours ({duration(total)})",
        "Peak memory": f"{timing.peak_bytes / 2**30:.2f} GiB of {memory} for each worker",
    }.items():
        say(f"  {name:<18}{value}")
