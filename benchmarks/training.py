"""PGD-10 and TRADES training of ViT-Ti at 32 pixels, beside the loops a user would run instead."""

import argparse
import json
import resource
from collections.abc import Callable

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.measure import header, python, row, seconds, spread

MODEL, SIZE, PATCH, CLASSES = "vit_tiny_patch16_224", 32, 4, 10
BATCH, ATTACK_STEPS, EPSILON, TRADES_WEIGHT = 32, 10, 8 / 255, 6.0
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Step = Callable[[], object]


def ours(loss: str, images: Tensor, labels: Tensor) -> Step:
    # Imported here, so that the other sides' memory does not include them.
    from study.robust import backbones, hardware
    from study.robust.adaptation import adapt
    from study.robust.classifier import Architecture
    from study.robust.team import Team
    from study.robust.update import Updater
    from study.settings.validation import validate

    hardware.keep_freed_memory()
    classes = list(map(str, range(CLASSES)))
    model = adapt(backbones.create(MODEL), Architecture(MODEL, SIZE, PATCH), classes, 0).train()
    settings = validate(
        {"data.source": "digits", "model.name": MODEL, "evaluate.epsilon": EPSILON}
        | {"train.loss": loss, "train.attack_steps": ATTACK_STEPS}
        | {"train.gamma": 1e-4, "train.sigma": 0.05}
    )
    updater = Updater(model, settings, Team(DEVICE), steps=100)
    return lambda: updater.step(50, images, labels, BATCH)


def _timm_model() -> tuple[nn.Module, torch.optim.Optimizer]:
    model = timm.create_model(MODEL, img_size=SIZE, patch_size=PATCH, num_classes=CLASSES)
    return model.to(DEVICE), torch.optim.Adam(model.parameters(), 5e-4)


def plain(loss: str, images: Tensor, labels: Tensor, autocast: bool = False) -> Step:
    model, optimizer = _timm_model()

    def log_probabilities(batch: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
            return model((batch - 0.5) / 0.5).float().log_softmax(1)

    def kl(clean: Tensor, attacked: Tensor) -> Tensor:
        return F.kl_div(attacked, clean, reduction="batchmean", log_target=True)

    def step() -> None:
        model.eval()
        if loss == "trades":
            with torch.no_grad():
                clean = log_probabilities(images)
            points = images + 0.001 * torch.randn_like(images)
        else:
            points = images + torch.empty_like(images).uniform_(-EPSILON, EPSILON)
        for _ in range(ATTACK_STEPS):
            output = log_probabilities(points.requires_grad_())
            value = kl(clean, output) if loss == "trades" else F.nll_loss(output, labels)
            (gradient,) = torch.autograd.grad(value, points)
            points = points.detach() + 2.5 * EPSILON / ATTACK_STEPS * gradient.sign()
            points = points.clamp(images - EPSILON, images + EPSILON).clamp(0, 1)
        model.train()
        if loss == "trades":
            clean = log_probabilities(images)
            value = F.nll_loss(clean, labels) + TRADES_WEIGHT * kl(clean, log_probabilities(points))
        else:
            value = F.nll_loss(log_probabilities(points), labels)
        optimizer.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def art(loss: str, images: Tensor, labels: Tensor) -> Step:
    from art.attacks.evasion import ProjectedGradientDescent
    from art.defences.trainer import AdversarialTrainer, AdversarialTrainerTRADESPyTorch
    from art.estimators.classification import PyTorchClassifier

    model, optimizer = _timm_model()
    classifier = PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        (3, SIZE, SIZE),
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
        batch_size=BATCH,
        verbose=False,
    )
    trainer = (
        AdversarialTrainerTRADESPyTorch(classifier, attack, TRADES_WEIGHT)
        if loss == "trades"
        else AdversarialTrainer(classifier, attack, ratio=1.0)
    )
    x, y = images.cpu().numpy(), F.one_hot(labels, CLASSES).float().cpu().numpy()
    return lambda: trainer.fit(x, y, batch_size=BATCH, nb_epochs=1)


SIDES: dict[str, Callable[[str, Tensor, Tensor], Step]] = {
    "study": ours,
    "plain float32": plain,
    "plain autocast": lambda *arguments: plain(*arguments, autocast=True),
    "ART": art,
}


def _batch() -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    return torch.rand(BATCH, 3, SIZE, SIZE).to(DEVICE), torch.randint(CLASSES, (BATCH,)).to(DEVICE)


def time_one_side(side: str, loss: str, duration: float) -> None:
    step = SIDES[side](loss, *_batch())
    seconds(step)
    times = [seconds(step), seconds(step)]
    while sum(times) < duration:
        times.append(seconds(step))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if DEVICE.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    print("\n" + json.dumps({"rate": BATCH * len(times) / sum(times), "mib": peak / 2**20}))


def compare(loss: str, rounds: int, duration: float) -> None:
    results: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    for turn in range(rounds):
        for side in list(SIDES)[:: -1 if turn % 2 else 1]:
            options = ("--side", side, "--loss", loss, "--seconds", duration)
            output = python("-m", "benchmarks.training", *options).output
            results[side].append(json.loads(output.splitlines()[-1]))
    header(loss, "Images a second", "study is faster by", "Peak MiB")
    for side, runs in results.items():
        ratios = [a["rate"] / b["rate"] for a, b in zip(results["study"], runs, strict=True)]
        rates, peak = [run["rate"] for run in runs], max(run["mib"] for run in runs)
        row(side, spread(rates, 1), spread(ratios), f"{peak:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5, help="to time each side in a round")
    parser.add_argument("--loss", choices=["at", "trades"])
    parser.add_argument("--side", choices=SIDES, help="time only this side, in this process")
    arguments = parser.parse_args()
    for name in [arguments.loss] if arguments.loss else ["at", "trades"]:
        if arguments.side:
            time_one_side(arguments.side, name, arguments.seconds)
        else:
            compare(name, arguments.rounds, arguments.seconds)
