"""Proposes the next trial's point: the user's starts, then a grid, random draws or TPE."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from study.search.settling import settled
from study.settings.ranges import Choices, Interval
from study.settings.space import Point, Space
from study.store.journal import distributions
from study.store.trials import Trial, merit

RANDOM_DRAWS_FOR_A_NEW_POINT = 200


def grid_size(space: Space) -> int:
    return math.prod(map(len, _axes(space)))


def propose(space: Space, trials: Sequence[Trial]) -> Point | None:
    """A point not yet tried, or None if there is none. It depends on its arguments alone.

    Trials share their seed, so that trying a point twice would only repeat its result.
    """
    tried = [trial.point for trial in trials]
    for start in space.starts():
        if not any(start.items() <= point.items() for point in tried):
            return _sample(space, trials, start)
    if space.base.search.sampler == "grid":
        candidates = _grid(space)
    else:
        candidates = itertools.chain(
            [_sample(space, trials, settled(space, trials))], _fallbacks(space, len(trials))
        )
    seen = {frozenset(point.items()) for point in tried}
    return next((point for point in candidates if frozenset(point.items()) not in seen), None)


def _sample(space: Space, trials: Sequence[Trial], start: Point) -> Point:
    search = space.base.search
    # A seed for each trial, or a restarted sampler would propose its first points again.
    seed = int(np.random.SeedSequence([space.base.seed, len(trials)]).generate_state(1)[0])
    sampler = (
        optuna.samplers.TPESampler(
            n_startup_trials=min(10, max(4, search.trials // 3)), multivariate=True, seed=seed
        )
        if search.sampler == "tpe"
        else optuna.samplers.RandomSampler(seed)
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    if search.sampler == "tpe":
        study.add_trials(
            _as_evidence(trial, space)
            for trial in trials
            if all(trial.point[key] in options for key, options in space.ranges.items())
        )
    study.enqueue_trial(start)
    return study.ask(distributions(space.ranges)).params


def _as_evidence(trial: Trial, space: Space) -> FrozenTrial:
    """A failure counts as the worst result. TPE would ignore it, and keep going back there."""
    state, value, steps = TrialState.RUNNING, None, {}
    if trial.state == "complete":
        state, value = TrialState.COMPLETE, merit(trial.best, space.base.search.min_clean)
    elif trial.state == "pruned":
        state = TrialState.PRUNED
        steps = {len(trial.history): merit(trial.best, space.base.search.min_clean)}
    elif trial.state == "failed":
        state = TrialState.PRUNED
    return optuna.create_trial(
        state=state,
        value=value,
        params=trial.point,
        distributions=distributions(space.ranges),
        intermediate_values=steps,
    )


def _axes(space: Space) -> list[list[object]]:
    return [options.grid(space.base.search.grid_points) for options in space.ranges.values()]


def _grid(space: Space) -> Iterator[Point]:
    """In a seeded random order, so that a budget smaller than the grid still spreads over it."""
    axes, size, generator = _axes(space), grid_size(space), random.Random(space.base.seed)
    seen: set[int] = set()
    while len(seen) < size:
        if (index := generator.randrange(size)) not in seen:
            seen.add(index)
            point = {}
            for key, axis in zip(space.ranges, axes, strict=True):
                index, place = divmod(index, len(axis))
                point[key] = axis[place]
            yield point


def _fallbacks(space: Space, trials: int) -> Iterator[Point]:
    """Other points of a space with few of them, for when the sampler repeats itself."""
    generator = random.Random(f"{space.base.seed} {trials}")

    def draw(options: Interval | Choices) -> object:
        if isinstance(options, Choices):
            return generator.choice(options.choices)
        if options.whole:
            return generator.randint(int(options.low), int(options.high))
        return generator.uniform(options.low, options.high)

    for _ in range(RANDOM_DRAWS_FOR_A_NEW_POINT * (trials + 1)):
        yield {key: draw(options) for key, options in space.ranges.items()}
