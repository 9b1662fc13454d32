"""`fast` and `standard` beside `pyautoattack` in float32, image by image, on one thread.

Models and the reference's outcomes are kept in --cache, so a second run measures only this code.
"""

import argparse
import json
import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pyautoattack import AutoAttack
from torch import Tensor, nn

import study
from benchmarks import zoo
from benchmarks.measure import header, row
from study.data.splits import Split
from study.evaluation.autoattack import FEWEST_CLASSES_FOR_DLR, MOST_TARGETS, _TargetedMargin
from study.evaluation.schedule import Evaluation
from study.evaluation.workers import local_workers
from study.models.hardware import keep_freed_memory
from study.robust.threat import Ball
from study.settings.sections.evaluate import EvaluateSettings

Problem = tuple[nn.Module, Tensor, Tensor, Ball]


@dataclass
class Outcome:
    standing: list[bool]
    passes: int
    seconds: float


class Counted(nn.Module):
    """Counts the images that go through it or its copies. One with a gradient counts twice."""

    passes = 0

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        Counted.passes += len(images) * (1 + (images.requires_grad and torch.is_grad_enabled()))
        return self.model(images)


def reference(problem: Problem, seed: int) -> Outcome:
    """Below ten classes it gets the changes without which it would fail."""
    model, images, labels, ball = problem
    classes, Counted.passes, started = model(images[:1]).shape[1], 0, time.process_time()
    suite = AutoAttack(Counted(model), norm=ball.norm.capitalize(), eps=ball.radius, seed=seed)
    targets = min(MOST_TARGETS, classes - 1)
    suite.fab.n_target_classes = suite.apgd_targeted.n_target_classes = targets
    if classes < FEWEST_CLASSES_FOR_DLR:
        suite.apgd_targeted.__class__ = _TargetedMargin
    standing = suite.run_standard_evaluation(images, labels)[1] == labels
    return Outcome(standing.tolist(), Counted.passes, time.process_time() - started)


def kept(path: Path, measure: Callable[[], Outcome]) -> Outcome:
    if not path.exists():
        path.write_text(json.dumps(asdict(measure())))
    return Outcome(**json.loads(path.read_bytes()))


def timed(problem: Problem, **options: object) -> tuple[dict, float]:
    """Through the Python call, with its checks of the model."""
    model, images, labels, ball = problem
    started = time.process_time()
    result = study.evaluate_model(
        model, images, labels, ball.radius, norm=ball.norm, workers=1, **options
    )
    return result, time.process_time() - started


def fast(problem: Problem) -> Outcome:
    """Passes are counted in a run of their own, since a wrapper hides a ViT from the fast view."""
    model, images, labels, ball = problem
    settings = EvaluateSettings(norm=ball.norm, epsilon=ball.radius, preset="fast")
    Counted.passes, split = 0, Split(images.numpy(), labels.numpy(), ())
    progress = Evaluation(Counted(model), split, settings, 0).run(partial(local_workers, count=1))
    return Outcome(progress.standing(0).tolist(), Counted.passes, timed(problem, preset="fast")[1])


def compare_fast(problems: dict[str, Problem], references: dict[str, list[Outcome]]) -> None:
    header(
        *(
            "Model",
            "Images",
            "Reference",
            "`fast`",
            "Only `fast` broke",
            "Only the reference broke",
        ),
        *("Reference, s", "`fast`, s", "Times as fast", "Times fewer passes"),
    )
    totals, speeds, savings = np.zeros(5, int), [], []
    for name, problem in problems.items():
        ours, theirs = fast(problem), references[name][0]
        a, b = np.array(theirs.standing), np.array(ours.standing)
        counts = [len(a), a.sum(), b.sum(), (a & ~b).sum(), (b & ~a).sum()]
        totals += counts
        speeds.append(theirs.seconds / ours.seconds)
        savings.append(theirs.passes / ours.passes)
        row(
            *(name, counts[0], _by_seed(references[name]), *counts[2:]),
            *(f"{theirs.seconds:.0f}", f"{ours.seconds:.2f}"),
            *(f"{speeds[-1]:.0f}", f"{savings[-1]:.0f}"),
        )
    medians = (f"{statistics.median(ratios):.0f}" for ratios in (speeds, savings))
    row("Total, or median", *totals, "", "", *medians)


def compare_standard(problems: dict[str, Problem], references: dict[str, list[Outcome]]) -> None:
    header("Model", "Reference", "`autoattack`", "`robust`", "`standard`, s", "Times as fast")
    for name, problem in problems.items():
        result, seconds = timed(problem)
        row(
            *(name, _by_seed(references[name])),
            *(round(result[key] * result["images"]) for key in ("autoattack", "robust")),
            *(f"{seconds:.0f}", f"{references[name][0].seconds / seconds:.2f}"),
        )


def compare_curves(problems: dict[str, Problem], count: int) -> None:
    """Evenly spaced radii, up to twice the model's own."""
    header("Model", "One curve, s", "Each radius, s", "Ratio", "Most images apart")
    for name, (*rest, ball) in problems.items():
        radii = [ball.radius * (2 * step / count) for step in range(1, count + 1)]
        result, seconds = timed((*rest, ball), preset="fast", curve=radii)
        alone = [timed((*rest, Ball(ball.norm, radius)), preset="fast") for radius in radii]
        total = sum(spent for _, spent in alone)
        apart = max(
            abs(point["robust"] - single["robust"]) * result["images"]
            for point, (single, _) in zip(result["curve"], alone, strict=True)
        )
        row(name, f"{seconds:.1f}", f"{total:.1f}", f"{total / seconds:.1f}", round(apart))


def _by_seed(outcomes: list[Outcome]) -> str:
    return ", ".join(str(sum(outcome.standing)) for outcome in outcomes)


def main() -> None:
    subjects = zoo.BENCHMARK | zoo.TUNING
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--fashion", type=Path, required=True, help="Fashion-MNIST's four gzipped files")
    add("--cifar", type=Path, required=True, help="CIFAR-10 as folders of images")
    add("--cache", type=Path, default=Path("studies/benchmark-models"))
    add("--models", nargs="+", choices=subjects, default=list(zoo.BENCHMARK))
    add("--tables", nargs="+", default=["fast", "standard", "curves"])
    add("--radii", type=int, default=8, help="in a curve; an even number")
    add("--seeds", type=int, default=1, help="of the reference. Any that are kept are shown too.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    cache = arguments.cache
    cache.mkdir(parents=True, exist_ok=True)

    sources = zoo.Sources(arguments.fashion, arguments.cifar)
    problems, references = {}, {}
    for name in arguments.models:
        subject = subjects[name]
        model, images, labels = zoo.load(subject, sources, cache / f"{name}.pt")
        count = subject.images
        problems[name] = (model, images[:count].clone(), labels[:count], subject.ball)
        seeds = max(arguments.seeds, len(list(cache.glob(f"{name}-reference-*.json"))))
        references[name] = [
            kept(cache / f"{name}-reference-{seed}.json", partial(reference, problems[name], seed))
            for seed in range(seeds)
        ]
    if "fast" in arguments.tables:
        compare_fast(problems, references)
    if "standard" in arguments.tables:
        compare_standard(problems, references)
    if "curves" in arguments.tables:
        compare_curves(problems, arguments.radii)


if __name__ == "__main__":
    main()
