"""`nk.estimate` and `Model.algorithms`: what the Ethos-N would do with a network."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nnkit.api.checks import check_network
from nnkit.backends.ethosn_ref.n78.costs import Planner
from nnkit.backends.ethosn_ref.n78.variants import DEFAULT_VARIANT, find_variant
from nnkit.backends.ethosn_ref.options import OPTIONS, parse_blocks
from nnkit.errors import warn
from nnkit.graph.network import Network
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.options import BackendOptions, as_groups, resolve

if TYPE_CHECKING:
    import pandas as pd

    from nnkit.analysis.estimate import Estimate


def estimate(
    network: Network,
    variant: str = DEFAULT_VARIANT,
    *,
    sram_kib: int | None = None,
    options: BackendOptions | Iterable[BackendOptions] = (),
    **settings: Any,
) -> "Estimate":
    """Which layers an Ethos-N78 would accept, why not the others, and an estimate of its compute cycles.

    EthosnRef's `EnableWinograd` and `BlockConfigs` apply. Give them as keywords, or in `options`.
    """
    from nnkit.analysis.estimate import estimate_network

    check_network(network)
    groups = (*as_groups(options), BackendOptions("EthosnRef", **settings))
    for stray in {group.backend_id for group in groups} - {"EthosnRef"}:
        warn(f"The estimate reads only EthosnRef's options, so those for {stray!r} are ignored.")
    chosen: dict[str, Any] = resolve("EthosnRef", OPTIONS, groups)
    planner = Planner(find_variant(variant, sram_kib), chosen["EnableWinograd"], parse_blocks(chosen["BlockConfigs"]))
    return estimate_network(network, planner)


def algorithms(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    artifacts = {layer: step.workload.artifacts for step in loaded.steps for layer in step.layers}
    rows = [
        (layer.name, layer.op, loaded.placements[layer.name].backend, own["algorithm"], own.get("algorithm_reason", ""))
        for layer in loaded.network.layers
        if "algorithm" in (own := artifacts[layer])
    ]
    return pd.DataFrame(rows, columns=["layer", "op", "backend", "algorithm", "reason"])
