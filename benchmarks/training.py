"""PGD-10 and TRADES training, beside the loops that a user would run instead."""

import argparse
import itertools
import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import header, own_peak_bytes, python, row, seconds, spread
from benchmarks.plain import descend, kl, pgd

CLASSES, ATTACK_STEPS, EPSILON, TRADES_WEIGHT = 10, 10, 8 / 255, 6.0
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Step = Callable[[], object]


@dataclass(frozen=True)
class Work:
    model: str
    size: int
    patch: int | None
    cpu_batch: int
    gpu_batch: int

    def batch(self) -> tuple[Tensor, Tensor]:
        count = self.gpu_batch if DEVICE.type == "cuda" else self.cpu_batch
        torch.manual_seed(0)
        images, labels = (
            torch.rand(count, 3, self.size, self.size),
            torch.randint(CLASSES, (count,)),
        )
        return images.to(DEVICE), labels.to(DEVICE)

    def timm_model(self) -> tuple[nn.Module, torch.optim.Optimizer]:
        shape = {"img_size": self.size, "patch_size": self.patch} if self.patch else {}
        model = timm.create_model(self.model, num_classes=CLASSES, **shape).to(DEVICE)
        return model, torch.optim.Adam(model.parameters(), 5e-4)

    def flops(self) -> float:
        """Of the plain loop's products, for one image of PGD-AT."""
        model, counter = self.timm_model()[0], FlopCounterMode(display=False)
        with counter, sdpa_kernel(SDPBackend.MATH), torch.no_grad():
            model(self.batch()[0][:2])
        return counter.get_total_flops() / 2 * (2 * ATTACK_STEPS + 3)


WORKS = {
    "ti-32": Work("vit_tiny_patch16_224", 32, 4, 32, 128),
    "s-32": Work("vit_small_patch16_224", 32, 4, 16, 128),
    "b-32": Work("vit_base_patch16_224", 32, 4, 8, 128),
    "ti-224": Work("vit_tiny_patch16_224", 224, 16, 8, 128),
    "s-224": Work("vit_small_patch16_224", 224, 16, 4, 128),
    "b-224": Work("vit_base_patch16_224", 224, 16, 2, 128),
    "resnet18-32": Work("resnet18", 32, None, 64, 128),
}


def ours(work: Work, loss: str, images: Tensor, labels: Tensor, compiled: bool = False) -> Step:
    # Imported here, so that the other sides' memory does not include them.
    from study.models import backbones, hardware
    from study.models.adaptation import adapt
    from study.models.classifier import Architecture
    from study.settings.validation import validate
    from study.training.distributed import WorkerGroup
    from study.training.step import Updater

    hardware.keep_freed_memory()
    classes = list(map(str, range(CLASSES)))
    architecture = Architecture(work.model, work.size, work.patch)
    model = adapt(backbones.create(work.model), architecture, classes, 0).train()
    settings = validate(
        {"data.source": "digits", "model.name": work.model, "evaluate.epsilon": EPSILON}
        | {"train.loss": loss, "train.attack_steps": ATTACK_STEPS}
        | {"train.gamma": 1e-4, "train.sigma": 0.05, "train.compile": compiled}
    )
    updater = Updater(model, settings, WorkerGroup(DEVICE), steps=100)
    return lambda: updater.step(50, images, labels, len(images))


def plain(work: Work, loss: str, images: Tensor, labels: Tensor, autocast: bool = False) -> Step:
    model, optimizer = work.timm_model()

    def log_probabilities(batch: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
            return model((batch - 0.5) / 0.5).float().log_softmax(1)

    def step() -> None:
        model.eval()
        wanted = None if loss == "trades" else labels
        points = pgd(log_probabilities, images, wanted, EPSILON, ATTACK_STEPS)
        model.train()
        if loss == "trades":
            clean = log_probabilities(images)
            value = F.nll_loss(clean, labels) + TRADES_WEIGHT * kl(clean, log_probabilities(points))
        else:
            value = F.nll_loss(log_probabilities(points), labels)
        descend(model, optimizer, value)

    return step


def art(work: Work, loss: str, images: Tensor, labels: Tensor) -> Step:
    from art.attacks.evasion import ProjectedGradientDescent
    from art.defences.trainer import AdversarialTrainer, AdversarialTrainerTRADESPyTorch
    from art.estimators.classification import PyTorchClassifier

    model, optimizer = work.timm_model()
    classifier = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        tuple(images.shape[1:]),
        CLASSES,
        optimizer,
        clip_values=(0, 1),
        preprocessing=(0.5, 0.5),
    )
    attack = ProjectedGradientDescent(
        classifier,
        eps=EPSILON,
        eps_step=2.5 * EPSILON / ATTACK_STEPS,
        max_iter=ATTACK_STEPS,
        num_random_init=1,
        batch_size=len(images),
        verbose=False,
    )
    trainer = (
        AdversarialTrainerTRADESPyTorch(classifier, attack, TRADES_WEIGHT)
        if loss == "trades"
        else AdversarialTrainer(classifier, attack, ratio=1.0)
    )
    x, y = images.cpu().numpy(), F.one_hot(labels, CLASSES).float().cpu().numpy()
    return lambda: trainer.fit(x, y, batch_size=len(images), nb_epochs=1)


SIDES: dict[str, Callable[[Work, str, Tensor, Tensor], Step]] = {
    "study": ours,
    "float32": plain,
    "autocast": partial(plain, autocast=True),
    "ART": art,
    "compiled": partial(ours, compiled=True),
}


def time_one_side(side: str, work: Work, loss: str, duration: float) -> None:
    images, labels = work.batch()
    step = SIDES[side](work, loss, images, labels)
    for _ in range(3 if DEVICE.type == "cuda" else 1):
        step()
    times = [seconds(step)]
    while sum(times) < duration:
        times.append(seconds(step))
    peak = own_peak_bytes()
    if DEVICE.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    print("\n" + json.dumps({"rate": len(images) * len(times) / sum(times), "mib": peak / 2**20}))


def matrix_rate() -> float:
    """The best of several large bfloat16 products, in FLOP a second."""
    side = 8192 if DEVICE.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=DEVICE).bfloat16()
    return 2 * side**3 / min(seconds(lambda: matrix @ matrix) for _ in range(20))


def compare(name: str, loss: str, sides: list[str], rounds: int, duration: float) -> None:
    results: dict[str, list[dict[str, float]]] = {side: [] for side in ["study", *sides]}
    limit = 0.0
    for turn in range(rounds):
        for side in list(results)[:: -1 if turn % 2 else 1]:
            limit = max(limit, matrix_rate())  # Often, since a busy host can halve it for a while.
            options = ("--only", side, "--work", name, "--loss", loss, "--seconds", duration)
            output = python("-m", "benchmarks.training", *options).output
            results[side].append(json.loads(output.splitlines()[-1]))
    header(f"{name}, {loss}", "Images a second", "study is faster by", "Peak MiB")
    for side, runs in results.items():
        ratios = [a["rate"] / b["rate"] for a, b in zip(results["study"], runs, strict=True)]
        rates, peak = [run["rate"] for run in runs], max(run["mib"] for run in runs)
        row(side, spread(rates), spread(ratios), f"{peak:.0f}")
    if loss == "at":
        rate = statistics.median(run["rate"] for run in results["study"])
        share = rate * WORKS[name].flops() / limit
        print(f"\nThat is {share:.0%} of this device's {limit / 1e9:,.0f} GFLOP/s in bfloat16.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKS, default=["ti-32"])
    parser.add_argument("--loss", nargs="+", choices=["at", "trades"], default=["at", "trades"])
    parser.add_argument(
        "--against", nargs="+", choices=SIDES, default=["float32", "autocast", "ART"]
    )
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5, help="to time each side in a round")
    parser.add_argument("--only", choices=SIDES, help="time only this side, in this process")
    arguments = parser.parse_args()
    for name, loss in itertools.product(arguments.work, arguments.loss):
        if arguments.only:
            time_one_side(arguments.only, WORKS[name], loss, arguments.seconds)
        else:
            compare(name, loss, arguments.against, arguments.rounds, arguments.seconds)
