"""What a loaded network tells of itself, as tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nnkit.graph import Network
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.placement import Placement
from nnkit.runtime.transfers import Transfer, find_transfers

if TYPE_CHECKING:
    import pandas as pd


def transfers(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(find_transfers(loaded.steps, loaded.backends), columns=list(Transfer._fields))


def memory_plan(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    plan, producers = loaded.memory_plan, loaded.network.producers
    rows = [
        (life.name, producers[life.name].name, plan.offsets[life.name], life.nbytes, life.first, life.last)
        for life in plan.lifetimes
    ]
    table = pd.DataFrame(rows, columns=["tensor", "layer", "offset", "bytes", "first_step", "last_step"])
    table.attrs.update(arena_bytes=plan.size, peak_bytes=plan.peak)
    return table


def placement_frame(
    network: Network, placements: Mapping[str, Placement], left_to_cpu: Mapping[str, str] | None = None
) -> "pd.DataFrame":
    import pandas as pd

    on_cpu = {name: f"on its CPU kernels: {why}" for name, why in (left_to_cpu or {}).items()}
    placed = ((layer, placements[layer.name]) for layer in network.layers if layer.name in placements)
    rows = [(layer.name, layer.op, place.backend, on_cpu.get(layer.name, place.reason)) for layer, place in placed]
    return pd.DataFrame(rows, columns=["layer", "op", "backend", "reason"])


def algorithms(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    steps = {layer: step for step in loaded.steps for layer in step.layers}
    chosen = ((layer, steps[layer]) for layer in loaded.network.layers if steps[layer].workload.algorithm)
    rows = [(layer.name, layer.op, s.backend, s.workload.algorithm, s.workload.algorithm_reason) for layer, s in chosen]
    return pd.DataFrame(rows, columns=["layer", "op", "backend", "algorithm", "reason"])
