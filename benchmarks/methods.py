"""A training step's time and tensor memory with SWA, S2O, AWP and TrH, beside the base."""

import argparse
import statistics
from functools import partial

from benchmarks.measure import header, row, seconds, spread
from study.models import hardware
from study.settings.space import Space
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from study.training.timing import peak_tensor_bytes

VIT_TINY_AT_32_PIXELS = {
    "data.source": "digits",
    "model.name": "vit_tiny_patch16_224",
    "model.pretrained": False,
    "model.image_size": 32,
    "train.batch_size": 32,
    "train.epsilon_warmup": 0,
    "evaluate.epsilon": "8/255",
}
METHODS = {
    "base": {},
    "SWA": {"train.swa": 0.995},
    "S2O": {"train.s2o": 0.1},
    "AWP": {"train.awp": 0.01},
    "TrH": {"train.sigma": 0.05},
}


def compare(shared: dict[str, object], rounds: int) -> None:
    space, group = (
        Space.from_flat(VIT_TINY_AT_32_PIXELS | shared),
        WorkerGroup(hardware.best_device()),
    )
    inputs = Inputs.gather(space)
    makers = {n: partial(inputs.new_trainer, space.at(own), group) for n, own in METHODS.items()}
    peaks = {name: peak_tensor_bytes(make, group.device) / 2**20 for name, make in makers.items()}
    trainers = {name: make() for name, make in makers.items()}
    times: dict[str, list[float]] = {name: [] for name in METHODS}
    for turn in range(rounds + 1):
        for name in list(METHODS)[:: -1 if turn % 2 else 1]:
            trainers[name].model.train()
            times[name].append(seconds(trainers[name].take_step))
    header(str(shared), "Step, s", "Against base", "Tensor MiB", "Against base")
    for name, (_, *own) in times.items():
        ratios = [a / b for a, b in zip(own, times["base"][1:], strict=True)]
        memory = f"{peaks[name]:.0f}", f"{peaks[name] / peaks['base']:.3f}"
        row(name, f"{statistics.median(own):.3f}", spread(ratios, 3), *memory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=16)
    parser.add_argument("--attack-steps", type=int, default=2, help="fewer show costs more plainly")
    arguments = parser.parse_args()
    hardware.keep_freed_memory()
    for loss in ("at", "trades"):
        compare(
            {"train.loss": loss, "train.attack_steps": arguments.attack_steps}, arguments.rounds
        )
