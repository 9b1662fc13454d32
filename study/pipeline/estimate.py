"""What a study will cost, from a few steps timed on the workers that would run it."""

import math
from functools import partial

from study.cluster.pool import open_pool
from study.cluster.worker import Worker
from study.evaluation.autoattack import PRESETS, TITLES, passes
from study.pipeline.worker_setup import WorkerSetup
from study.results.console import duration, say
from study.results.plan import show_plan
from study.search.policy import most_trials
from study.settings.schema import DECLARED, Settings
from study.settings.space import Space
from study.training.inputs import Inputs
from study.training.timing import VALIDATION_PASSES, Timing, time_trial
from study.training.trainer import gap_epochs, gap_images


def _costliest(space: Space) -> Settings:
    return space.at(
        {
            key: pick(options.extremes)
            for key, options in space.ranges.items()
            if (pick := DECLARED[key].costliest) and None not in options.extremes
        }
    )


def _time_trial(settings: Settings, worker: Worker) -> Timing:
    worker.clear()
    return time_trial(worker.shared.inputs.new_trainer(settings, worker.group))


def estimate(space: Space) -> None:
    inputs = Inputs.gather(space)
    show_plan(space, inputs)
    search, trials = space.base.search, most_trials(space)
    timed: list[tuple[Timing, Settings]] = []
    with open_pool(search, trials, say, WorkerSetup(inputs, None)) as pool:
        at_once = pool.capacity()
        for settings in map(_costliest, space.variants.values()):
            # On every group, so that they compete for cores and memory as they will in the study.
            tasks = [pool.submit(partial(_time_trial, settings)) for _ in range(at_once)]
            timed += [(task.result()[0], settings) for task in tasks]
        memory = "GPU memory" if pool.layout.gpus else "RAM"
    timing, settings = max(timed, key=lambda pair: pair[0].steps * pair[0].step_seconds)

    data, workers = inputs.data(settings), search.workers_per_trial
    epochs = settings.train.epochs
    classes, preset = len(data.classes), settings.evaluate.preset
    validated = epochs * len(data.val) + len(gap_epochs(epochs)) * gap_images(data)
    trial = timing.steps * timing.step_seconds
    trial += validated * timing.seconds_for(*VALIDATION_PASSES) / workers
    searching = min(
        math.ceil(trials / at_once) * trial, max(trial, 3600 * (search.hours or math.inf))
    )
    retrained = len(space.arms) * len(space.base.seeds)
    retraining = math.ceil((retrained + settings.evaluate.ordinary) / at_once) * trial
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
    say("\nIf no trial is pruned and every image withstands every attack:")
    for name, value in {
        "One step": f"{timing.step_seconds:.3g} s",
        "One trial": duration(trial),
        f"{trials} trials": duration(searching),
        "Re-scoring": duration(rescoring),
        "Retraining": duration(retraining),
        TITLES[preset]: duration(testing),
        "Whole study": f"{total / 3600:.3g} hours ({duration(total)})",
        "Peak memory": f"{timing.peak_bytes / 2**30:.2f} GiB of {memory} for each worker",
    }.items():
        say(f"  {name:<18}{value}")
