"""What a study will cost, from a few steps timed on the workers that would run it."""

import math

from study.cluster.pool import open_pool
from study.evaluation.autoattack import PRESETS, TITLES, passes
from study.pipeline.planning.speed import time_on_every_group
from study.pipeline.worker_setup import WorkerSetup
from study.results.console import duration, say
from study.results.plan import show_plan
from study.search.clock import SEARCH_SHARE
from study.search.policy import most_trials
from study.settings.schema import Settings
from study.settings.space import Space
from study.training.inputs import Inputs
from study.training.timing import VALIDATION_PASSES, Timing
from study.training.trainer import gap_epochs, gap_images


def estimate(space: Space, inputs: Inputs) -> None:
    show_plan(space, inputs)
    search, trials = space.base.search, most_trials(space)
    timed: list[tuple[Timing, Settings]] = []
    with open_pool(search, trials, say, WorkerSetup(inputs, None)) as pool:
        at_once = pool.capacity()
        for settings in (variant.costliest() for variant in space.variants.values()):
            timed.append((time_on_every_group(pool, settings), settings))
        memory = "GPU memory" if pool.layout.gpus else "RAM"
    timing, settings = max(timed, key=lambda pair: pair[0].steps * pair[0].step_seconds)

    data, workers = inputs.data(settings), search.workers_per_trial
    epochs = settings.train.epochs
    classes, preset = len(data.classes), settings.evaluate.preset
    validated = epochs * len(data.val) + len(gap_epochs(epochs)) * gap_images(data)
    trial = timing.steps * timing.step_seconds
    trial += validated * timing.seconds_for(*VALIDATION_PASSES) / workers
    allowed = 3600 * (search.hours or math.inf)
    allowed *= SEARCH_SHARE if search.final_epochs == "auto" else 1
    searching = min(math.ceil(trials / at_once) * trial, max(trial, allowed))
    final = search.final_epochs if isinstance(search.final_epochs, int) else 0
    longest = trial * max(1, final / epochs)
    each_arm = min(search.finalists, max(1, at_once // len(space.variants)))
    finals = math.ceil(each_arm * len(space.variants) / at_once) * longest * (final > epochs)
    retrained = len(space.arms) * len(space.base.seeds)
    retraining = math.ceil((retrained + settings.evaluate.ordinary) / at_once) * longest
    finalists = min(search.finalists * len(space.variants), trials)
    rescored = len(data.val) * finalists * (min(search.finalists, trials) > 1)

    def attacking(images: int, preset: str) -> float:
        each = sum(timing.seconds_for(*passes(attack, classes)) for attack in PRESETS[preset])
        return images * each / (at_once * workers)

    other_radii = len(set(settings.evaluate.curve) - {settings.evaluate.epsilon})
    rescoring = attacking(rescored, search.finalist_preset)
    retraining += attacking(len(data.test) * retrained, settings.retraining_preset)
    testing = attacking(len(data.test), preset)
    testing += attacking(len(data.test) * other_radii, "apgd" if preset == "apgd" else "fast")
    total = searching + rescoring + retraining + testing
    if search.final_epochs == "auto":
        finals = max(0, 3600 * (search.hours or 0) - total)
    total += finals
    say("\nIf no trial is pruned and every image withstands every attack:")
    for name, value in {
        "One step": f"{timing.step_seconds:.3g} s",
        "One trial": duration(trial),
        f"{trials} trials": duration(searching),
        **({"Final trials": duration(finals)} if finals else {}),
        "Re-scoring": duration(rescoring),
        "Retraining": duration(retraining),
        TITLES[preset]: duration(testing),
        "Whole study": f"{total / 3600:.3g} hours ({duration(total)})",
        "Peak memory": f"{timing.peak_bytes / 2**30:.2f} GiB of {memory} for each worker",
    }.items():
        say(f"  {name:<18}{value}")
