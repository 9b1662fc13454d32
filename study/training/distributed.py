"""The workers that train one model together."""

from dataclasses import dataclass

import torch
import torch.distributed
from torch import Tensor

from study.data.batches import shard


@dataclass(frozen=True)
class WorkerGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    def rows(self, count: int) -> slice:
        return shard(count, self.rank, self.size)

    def sum_on_device(self, values: Tensor) -> Tensor:
        """The sum over all workers. Every worker must call it."""
        total = values.to(self.device, copy=True)
        if self.size > 1:
            torch.distributed.all_reduce(total)
        return total

    def sum(self, values: Tensor) -> Tensor:
        return self.sum_on_device(values).cpu()
