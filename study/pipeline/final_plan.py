"""How many final trials a study gets, and how many epochs each."""

import math

from study.data.splits import Splits
from study.evaluation.autoattack import PRESETS, passes
from study.search.finals import leaders, planned_for
from study.settings.schema import Settings
from study.store.folder import StudyFolder
from study.store.trials import FinalPlan, Trial
from study.training.inputs import Inputs
from study.training.timing import VALIDATION_PASSES
from study.training.trainer import gap_images

# Saving an epoch and handing out the next, as a factor on its time.
OVERHEAD = 1.05
# A step of the training attack, as a share of a plain step's time.
ATTACK_STEP = 0.6
# Attacks cost more on a final model than on a short trial's, since more images withstand them.
MORE_ROBUST = 1.5
SECONDS_TO_REPORT = 10


def plan_finals(folder: StudyFolder, inputs: Inputs, groups: int, seconds: float) -> FinalPlan:
    """`seconds` are left of the budget. At least one search trial is complete."""
    search, arms = folder.space.base.search, folder.space.variants
    count = min(search.finalists, max(1, groups // len(arms)))
    epochs = search.final_epochs
    if not isinstance(epochs, int):
        best = [trial for arm in arms for trial in leaders(folder, arm)[:count]]
        epochs = min(
            _epochs_that_fit(folder, inputs, trial, groups, count, seconds) for trial in best
        )
    return FinalPlan(count, epochs, planned_for(folder))


def _epochs_that_fit(
    folder: StudyFolder, inputs: Inputs, trial: Trial, groups: int, count: int, seconds: float
) -> int:
    """If all that follows the search goes at this trial's pace."""
    space, settings = folder.space, trial.settings(folder.space)
    data, last = inputs.data(settings), trial.history[-1]
    # A last epoch also attacks some training images, and so does every fifth before it.
    per_image = (last.seconds - last.training_seconds) / (len(data.val) + gap_images(data))
    epoch = last.training_seconds + per_image * (len(data.val) + gap_images(data) / 5)
    seeds = len(space.arms) * len(space.base.seeds)
    ordinary = settings.evaluate.ordinary / (1 + ATTACK_STEP * settings.train.attack_steps)
    rounds = math.ceil(count * len(space.variants) / groups) + math.ceil(seeds / groups)
    attacks = MORE_ROBUST * per_image * _validations(settings, data, len(space.variants), seeds)

    epoch, seconds = OVERHEAD * epoch, seconds - SECONDS_TO_REPORT
    # The ordinary model trains on one group, while the others attack the winner.
    beside_attacks = (seconds - attacks / groups) / (epoch * (rounds + ordinary / groups))
    return max(0, int(min(beside_attacks, seconds / (epoch * (rounds + ordinary)))))


def _validations(settings: Settings, data: Splits, arms: int, seeds: int) -> float:
    """The attacks that follow the final trials, as images under the validation attack."""

    def cost(preset: str) -> float:
        budgets = [passes(attack, len(data.classes)) for attack in PRESETS[preset]]
        return sum(map(_forward_passes, budgets)) / _forward_passes(VALIDATION_PASSES)

    search, preset = settings.search, settings.evaluate.preset
    rescored = arms * search.finalists * (search.finalists > 1)
    curve = len(settings.evaluate.curve) * cost("apgd" if preset == "apgd" else "fast")
    testing = cost(preset) + curve + seeds * cost(settings.retraining_preset)
    return rescored * len(data.val) * cost(search.finalist_preset) + len(data.test) * testing


def _forward_passes(budget: tuple[int, int]) -> int:
    forward, with_gradient = budget
    return forward + 2 * with_gradient
