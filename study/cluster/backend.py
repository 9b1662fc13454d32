"""Ray Train's torch backend, with Gloo on the address by which Ray knows each node."""

import os
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig


def _bind_gloo() -> None:
    """Gloo would go by the host's name, which many systems resolve to loopback."""
    node = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == node for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_bind_gloo)
        super().on_start(worker_group, backend_config)


@dataclass
class NodeAwareTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend
