"""The process's registry, holding the built-in backends."""

import functools
import pkgutil

from nnkit.runtime.backend import Backend
from nnkit.runtime.registry import Registry

BUILT_IN = {
    "CpuRef": "nnkit.backends.cpu_ref:CpuRef",
    "GpuAcc": "nnkit.backends.gpu_acc.backend:GpuAcc",
    "EthosnRef": "nnkit.backends.ethosn_ref.backend:EthosnRef",
    "TosaRef": "nnkit.backends.tosa_ref.backend:TosaRef",
}


def _create(location: str) -> Backend:
    """Imports the backend only now, so that `import nnkit` loads no driver."""
    return pkgutil.resolve_name(location)()


registry = Registry()
for _backend_id, _location in BUILT_IN.items():
    registry.register(_backend_id, functools.partial(_create, _location), origin="built in")
