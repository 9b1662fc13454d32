"""The standard preset goes on from the early result's `fast` attack."""

import numpy as np
import pytest

from study.evaluation.schedule import Evaluation
from study.evaluation.workers import local_workers
from study.pipeline.testing import go_on_from
from tests.helpers import small_trainer


class Reached(Exception):
    pass


def test_the_fast_attack_is_not_run_again_and_leaves_what_it_would_have():
    trainer = small_trainer()
    while not trainer.finished:
        trainer.advance()

    def evaluation(preset, curve):
        threat = trainer.settings.evaluate.model_copy(update={"preset": preset, "curve": curve})
        return Evaluation(trainer.best_model(), trainer.data.test, threat, 0)

    def workers(model, sample):
        return local_workers(model, sample, 1)

    def stages_before_autoattack(standard):
        stages = set()

        def on_progress(share, stage):
            if stage == "apgd-ce":
                raise Reached
            stages.add(stage)

        with pytest.raises(Reached):
            standard.run(workers, on_progress)
        return stages

    fast, reusing, alone = evaluation("fast", []), *(evaluation("standard", [0.01]) for _ in "ab")
    fast.run(workers)
    go_on_from(fast, reusing)
    assert "fast" in stages_before_autoattack(alone) and not stages_before_autoattack(reusing)
    assert reusing.progress.examples.keys() == alone.progress.examples.keys() != set()
    for name, value in vars(alone.progress).items():
        if isinstance(value, np.ndarray):
            assert np.array_equal(value, getattr(reusing.progress, name)), name
