"""A trial as Tune runs it. Its process imports no torch: the crews do the training."""

from typing import Any

import ray
from ray import tune


class RelayedTrial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.relay = ray.get_actor(config["relay"])

    def step(self) -> dict[str, Any]:
        return {"outcome": ray.get(self.relay.advance.remote(self.config["trial"]))}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
