"""The workers that train one model together."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass

import torch
import torch.distributed
from torch import Tensor

from study.data.batches import shard

SECONDS_TO_MEET = 120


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

    def gather(self, number: int) -> list[int]:
        """Each worker's number, by rank."""
        numbers = torch.zeros(self.size, dtype=torch.int64)
        numbers[self.rank] = number
        return self.sum(numbers).tolist()

    def meet(self, seconds: float = SECONDS_TO_MEET) -> None:
        """A first collective, in a thread: NCCL connects here, and would wait half an hour."""
        ranks: Future[list[int]] = Future()

        def gather() -> None:
            try:
                if self.device.type == "cuda":
                    torch.cuda.set_device(self.device)
                ranks.set_result(self.gather(self.rank))
            except Exception as error:
                ranks.set_exception(error)

        threading.Thread(target=gather, daemon=True).start()
        try:
            if ranks.result(seconds) == list(range(self.size)):
                return
            problem = "gave a wrong sum"
        except TimeoutError:
            problem = f"did not finish in {seconds:g} s"
        raise RuntimeError(
            f"The workers' first collective {problem}. Check the firewall and, on GPUs, "
            "NCCL_SOCKET_IFNAME, or try NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1."
        )
