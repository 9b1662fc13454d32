"""Ray Train's torch backend, with Gloo and NCCL on the address by which Ray knows each node."""

import os
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig


def _bind_interface() -> None:
    """Gloo would go by the host's name, which many systems resolve to loopback, and NCCL by the
    first interface that it finds, which may be a bridge that leads to no other node."""
    node = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == node for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")  # Otherwise a prefix.


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_bind_interface)
        super().on_start(worker_group, backend_config)


@dataclass
class NodeAwareTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend
