"""Building kernels."""

from typing import Any

from nnkit.backends.gpu_acc.device import Device


class Builder:
    """Builds each distinct source once."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._programs: dict[str, Any] = {}

    def build(self, source: str) -> Any:
        if source not in self._programs:
            self._programs[source] = self.device.build(source)
        return self._programs[source]

    def close(self) -> None:
        self._programs.clear()
