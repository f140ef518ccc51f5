"""A network loaded on a runtime."""

import os
import threading
import weakref
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from nnkit.data.arrays import bind_inputs
from nnkit.errors import NnkitError
from nnkit.graph import Network
from nnkit.progress import Progress, reporting
from nnkit.runtime import tables
from nnkit.runtime.config import Config
from nnkit.runtime.host import Host
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.tensor import Arrays

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from nnkit.profiling.result import Profile
    from nnkit.targets.tosa.result import TosaExport
    from nnkit.tuning.result import Tuning


class _AliasedArrays(Arrays):
    """Lists the tensors' names, and answers to a signature's too."""

    def __init__(self, arrays: Arrays, aliases: dict[str, str]) -> None:
        super().__init__(arrays)
        self._aliases = {alias: name for alias, name in aliases.items() if name in arrays and alias != name}

    def __missing__(self, alias: str) -> "np.ndarray":
        return self[self._aliases[alias]]


class Model:
    """Made by `Runtime.load`. An input is an array, or a dict of them by name."""

    def __init__(self, runtime: object, host: Host, loaded: LoadedNetwork) -> None:
        self.network: Network = loaded.network
        self.config: Config = loaded.config
        self._runtime = runtime  # a runtime closes when it is collected, which must wait for its models
        self._host = host
        self._loaded_network = loaded
        self._state = loaded.network.zero_state()
        self._state_lock = threading.Lock()
        reports = [step.workload.tuning for step in loaded.steps if step.workload.tuning]
        self._tuned = [kernel for report in reports for kernel in report.kernels]  # unloading drops the workloads
        self._tuning_file = next((report.file for report in reports), "")
        self._release = weakref.finalize(self, host.unload, loaded)

    @property
    def loaded(self) -> LoadedNetwork:
        """Internal: its steps and its single layers, for analysis."""
        if not self._host.is_loaded(self._loaded_network):
            raise NnkitError("This model was unloaded, or its runtime is closed. Load the network again.")
        return self._loaded_network

    def run(self, inputs: Any) -> Arrays:
        """The outputs, by name. A recurrent network goes on from the state that its last run left."""
        sources = bind_inputs(self.network, inputs)
        if not self.network.states:
            return self._outputs(self.loaded.run(sources))
        with self._state_lock:
            results = self.loaded.run(sources | self._state)
            self._state = {before.name: results[after.name].copy() for before, after in self.network.states}
        return self._outputs(results)

    def _outputs(self, results: Arrays) -> Arrays:
        outputs = {tensor.name: results[tensor.name] for tensor in self.network.output_tensors}
        for name, (axis, length) in self.network.extents:
            outputs[name] = outputs[name][*[slice(None)] * axis, : int(results[length.name])].copy()
        aliases = self.network.metadata.output_aliases
        return _AliasedArrays(outputs, dict(aliases)) if aliases else outputs

    def reset_state(self) -> None:
        """Sets a recurrent network's state back to where it started."""
        with self._state_lock:
            self._state = self.network.zero_state()

    def tensors(self, inputs: Any, *, progress: Progress | None = None) -> Arrays:
        """Every tensor of an unfused run from zero state, under the file's names and in its layout.

        A runtime that takes the file has none within one of the file's operators, so those are left out.
        """
        sources = bind_inputs(self.network, inputs) | self.network.zero_state()
        with reporting(progress) as reporter:
            values = self.loaded.run_unfused(sources, reporter)
        units = set(self.loaded.unit_of.values())
        unseen = {t.name for unit in units for layer in unit.layers for t in layer.outputs if t not in unit.outputs}
        return {
            tensor.name: values[tensor.name].transpose(tensor.file_axes) if tensor.file_axes else values[tensor.name]
            for tensor in self.network.activations
            if tensor.name not in unseen
        }

    @property
    def placement(self) -> "pd.DataFrame":
        """A row for each layer: where it runs and, if not on the first choice, why."""
        loaded = self._loaded_network
        return tables.placement_frame(self.network, loaded.placements, loaded.left_to_cpu)

    @property
    def notes(self) -> list[str]:
        """What its backends have to say of it, such as the arena that TFLite Micro needs."""
        return self.loaded.notes

    @property
    def devices(self) -> dict[str, str]:
        """What computes for each backend in use, such as GpuAcc's OpenCL device."""
        return self.loaded.devices

    @property
    def transfers(self) -> "pd.DataFrame":
        """A row for each tensor that passes between two backends: imported or copied, and the bytes moved."""
        return tables.transfers(self.loaded)

    @property
    def memory_plan(self) -> "pd.DataFrame":
        """Where and when each tensor between two steps lives in the arena. `.attrs` has the totals."""
        return tables.memory_plan(self.loaded)

    def profile(self, inputs: Any = None, runs: int = 20, *, progress: Progress | None = None) -> "Profile":
        """Times the model and each layer, from zero state. Without inputs it uses seeded random data."""
        from nnkit.profiling.profiler import profile

        return profile(self.loaded, inputs, runs, progress)

    @cached_property
    def tuning(self) -> "Tuning":
        """Every trial and each kernel's gain. The first look times the whole model, before and after."""
        from nnkit.tuning.result import summarize_tuning

        loaded = self._loaded_network
        return summarize_tuning(loaded, self._tuned, self._tuning_file, can_run=self._host.is_loaded(loaded))

    @property
    def kernel_sources(self) -> dict[str, str]:
        """The source of the kernels that compute each layer, for backends that have any."""
        return {name: text for step in self.loaded.steps for name, text in step.workload.kernel_sources.items()}

    def export_tosa(self, path: str | os.PathLike[str], *, partial: bool = False) -> "TosaExport":
        """Writes a TOSA 1.0 file. Layers off TosaRef are an error, unless `partial` asks for a file per subgraph."""
        from nnkit.targets.tosa.export import export_tosa

        return export_tosa(self.loaded, path, partial)

    @property
    def tosa_operators(self) -> "pd.DataFrame":
        """A row for each layer, with the TOSA operators that it became."""
        from nnkit.targets.tosa.export import tosa_operators

        return tosa_operators(self.loaded)

    @property
    def algorithms(self) -> "pd.DataFrame":
        """A row for each layer whose backend chose an algorithm, such as EthosnRef's Winograd, with the reason."""
        return tables.algorithms(self.loaded)

    def unload(self) -> None:
        """Releases the workloads. So does the end of a `with` block, or closing the runtime."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unload()

    def __repr__(self) -> str:
        counts = Counter(placement.backend for placement in self._loaded_network.placements.values())
        return (
            f"<Model {self.network.name!r}: {', '.join(f'{n} layers on {backend}' for backend, n in counts.items())}>"
        )

    def _repr_html_(self) -> str:
        from nnkit.runtime.cards import placement_html

        return placement_html(self.network, self.placement)
