"""The runtime that users hold."""

import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import Self

from nnkit.api.builtin import registry
from nnkit.api.device_spec import DeviceSpec
from nnkit.api.model import Model
from nnkit.graph.network import Network
from nnkit.progress import Progress
from nnkit.runtime.config import ConfigLike, as_config
from nnkit.runtime.host import Host
from nnkit.runtime.options import BackendOptions, as_groups


class Runtime:
    """Owns a set of backends, and loads networks onto them. Close it, or use it in a `with` block."""

    def __init__(self, options: BackendOptions | Iterable[BackendOptions] = ()) -> None:
        self._host = Host(registry.snapshot(), as_groups(options))
        self._release = weakref.finalize(self, self._host.close)

    @cached_property
    def device_spec(self) -> DeviceSpec:
        return DeviceSpec.of(self._host)

    def load(self, network: Network, backends: ConfigLike = "CpuRef", *, progress: Progress | None = None) -> Model:
        """Places and compiles a network. `backends` is an id, ids in order of preference, or a `Config`."""
        return Model(self, self._host, self._host.load(network, as_config(backends), progress or Progress()))

    def unload(self, model: Model) -> None:
        model.unload()

    def close(self) -> None:
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def available_backends() -> list[str]:
    """The ids that a new runtime would offer."""
    with Runtime() as runtime:
        return runtime.device_spec.supported_backends
