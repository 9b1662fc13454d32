"""The driver's peak memory in each of its steps that holds a model, for sizing the head's pod.

python -m benchmarks.driver_memory [TIMM_NAME]
"""

import pickle
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.measure import header, own_peak_bytes, row
from study.models.folder import save_model
from study.models.modules import frozen_copy
from study.settings.space import Space
from study.store.checkpoints import Checkpoints
from study.training.inputs import Inputs


def step(name: str) -> None:
    row(name, f"{own_peak_bytes() / 2**30:.1f}")
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.


def main(name: str, folder: Path) -> None:
    data = {"data.source": "digits", "data.memory_mib": 0, "evaluate.epsilon": 0.1}
    model_settings = {"model.name": name, "model.pretrained": False, "model.image_size": 224}
    space = Space.from_flat(data | model_settings)
    settings, checkpoints = space.base, Checkpoints(str(folder))
    header("Step", "Peak, GiB")
    step("Imports")
    inputs = Inputs.gather(space)
    step("Loading the starting weights")
    pickle.dumps(inputs)
    step("Sending a model to the workers")

    model = inputs.new_model(settings)
    checkpoints.save(0, {"best_weights": model.state_dict()}, settings)
    model.load_state_dict((checkpoints.load(0, settings) or {})["best_weights"])
    step("Loading the winner")
    frozen_copy(model)(torch.rand(4, 3, 224, 224, requires_grad=True)).sum().backward()
    step("Checking its gradient, four images at a time")
    for _ in range(2):  # The second replaces the first, as when a study is extended.
        save_model(model, folder / "best", settings, inputs.data(settings))
    step("Saving it")
    row("(One copy of the weights)", f"{sum(p.nbytes for p in model.parameters()) / 2**30:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else "vit_large_patch16_224", Path(scratch))
