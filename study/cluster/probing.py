"""Tries each GPU that Ray counts. Ray asks the system, and so also counts Apple's GPU, and an
NVIDIA one whose driver, age or build of torch rules it out."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from study.errors import cause


@dataclass(frozen=True)
class Unusable:
    name: str
    reason: str
    holder: Any
    """The actor that tried it. It keeps the GPU for as long as this handle lives."""


class _Probe:
    """A process of its own, so that the driver takes no memory on any GPU."""

    def run(self) -> tuple[str, str | None]:
        from study.models.gpus import why_unusable

        return str(ray.get_gpu_ids()[0]), why_unusable(0)


def unusable_gpus() -> list[Unusable]:
    """Of those that are free. Waiting for one that other work holds might never end."""
    free = int(ray.available_resources().get("GPU", 0))
    probes: list[Any] = [ray.remote(num_cpus=0, num_gpus=1)(_Probe).remote() for _ in range(free)]
    found = []
    for probe, answer in [(probe, probe.run.remote()) for probe in probes]:
        try:
            name, reason = ray.get(answer)
        except RayError as error:
            name, reason = "?", f"trying it ended the process ({cause(error)})"
        if reason:
            found.append(Unusable(name, reason, probe))
        else:
            ray.kill(probe)
    return found
