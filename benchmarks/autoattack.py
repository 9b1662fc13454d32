"""`study.evaluate` beside `pyautoattack` on the plain float32 model, as whole commands."""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from pyautoattack import AutoAttack

from benchmarks import models
from benchmarks.measure import Measured, header, python, row, spread


def reference_survivors(
    model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, epsilon: float, seed: int
) -> torch.Tensor:
    # Frozen, or FAB would also compute the weights' gradients: that would flatter our ratio.
    suite = AutoAttack(model.requires_grad_(False), eps=epsilon, seed=seed, device=images.device)
    return suite.run_standard_evaluation(images, labels)[1] == labels


def evaluation(folder: Path, limit: int, seed: int, *options: object) -> tuple[Measured, dict]:
    with tempfile.TemporaryDirectory() as output:
        options += ("--limit", limit, "--seed", seed, "--output", output)
        run = python("-m", "study.evaluate", folder, *options, sample_seconds=2)
        return run, json.loads(Path(output, "evaluation.json").read_bytes())


def evaluate(folder: Path, limit: int, seed: int, *options: object) -> tuple[Measured, float]:
    run, result = evaluation(folder, limit, seed, *options)
    return run, result["autoattack"]


def reference(folder: Path, limit: int, seed: int) -> tuple[Measured, float]:
    run = python(
        "-m", "benchmarks.autoattack", "--reference", folder, limit, seed, sample_seconds=2
    )
    return run, float(run.output.splitlines()[-1])


def compare(name: str, folder: Path, limit: int, rounds: int) -> None:
    sides = {evaluate: [], reference: []}
    for seed in range(rounds):
        for side in list(sides)[:: -1 if seed % 2 else 1]:
            sides[side].append(side(folder, limit, seed))
    ours, theirs = sides.values()
    row(
        f"{name}, {limit} images",
        *(spread([run.seconds for run, _ in runs], 0) for runs in (ours, theirs)),
        spread([b.seconds / a.seconds for (a, _), (b, _) in zip(ours, theirs, strict=True)]),
        *(", ".join(f"{robust:.1%}" for _, robust in runs) for runs in (ours, theirs)),
        " / ".join(f"{max(run.peak_mib for run, _ in runs):.0f}" for runs in (ours, theirs)),
    )


def memory(folder: Path, limit: int) -> None:
    """At a radius that breaks nearly every image, which is what could make memory grow."""
    header("Test images", "Peak MiB", "Of which images")
    for count in (limit, 10 * limit):
        run, _ = evaluate(folder, count, 0, "--epsilon", "32/255")
        row(count, f"{run.peak_mib:.0f}", f"{count * 3 * 32 * 32 / 2**20:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 as a folder of images")
    parser.add_argument("--cache", type=Path, default=Path("studies/benchmark-models"))
    parser.add_argument("--rounds", type=int, default=1, help="each with a seed of its own")
    parser.add_argument("--reference", nargs=3, metavar=("MODEL", "LIMIT", "SEED"))
    arguments = parser.parse_args()
    if arguments.reference:
        path, limit, seed = arguments.reference
        subject = models.with_test_images(Path(path), int(limit), int(seed))
        print(reference_survivors(*subject, int(seed)).double().mean().item())
        raise SystemExit

    header("Model", "study, s", "Reference, s", "Ratio", "study", "Reference", "Peak MiB")
    compare("ViT, digits", models.digits_vit(arguments.cache), 200, arguments.rounds)
    if arguments.cifar:
        vit = models.cifar_model(arguments.cache, arguments.cifar)
        resnet = models.cifar_model(arguments.cache, arguments.cifar, resnet=True)
        compare("ViT, CIFAR-10", vit, 130, arguments.rounds)
        compare("ResNet-18, CIFAR-10", resnet, 60, arguments.rounds)
        memory(vit, 500)
