"""`nk.estimate`: what an NPU would do with a network."""

from collections.abc import Iterable
from typing import Any

from nnkit.errors import warn
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.runtime import BackendOptions, as_groups, resolve
from nnkit.targets.ethos_n78.options import OPTIONS as N78_OPTIONS
from nnkit.targets.ethos_n78.result import Estimate, estimate_n78
from nnkit.targets.ethos_n78.variants import DEFAULT_VARIANT
from nnkit.targets.ethos_u.estimate import estimate_u
from nnkit.targets.ethos_u.options import OPTIONS as VELA_OPTIONS
from nnkit.targets.ethos_u.options import is_ethos_u
from nnkit.targets.ethos_u.result import VelaEstimate


def estimate(
    network: NetworkLike,
    variant: str = DEFAULT_VARIANT,
    *,
    sram_kib: int | None = None,
    options: BackendOptions | Iterable[BackendOptions] = (),
    **settings: Any,
) -> Estimate | VelaEstimate:
    """Which layers an NPU would accept, why not the others, and an estimate of its cycles.

    `variant` is an Ethos-N78, such as "4TOPS", or an Ethos-U, such as "ethos-u55-128". The first takes EthosnRef's
    `EnableWinograd` and `BlockConfigs`, and the second Vela's `SystemConfig`, `MemoryMode`, `ConfigFile` and
    `Optimise`. Give them as keywords, or in `options`.
    """
    network = as_network(network)
    owner, declared = ("Vela", VELA_OPTIONS) if is_ethos_u(variant) else ("EthosnRef", N78_OPTIONS)
    groups = (*as_groups(options), BackendOptions(owner, **settings))
    for stray in {group.backend_id for group in groups} - {owner}:
        warn(f"The estimate reads only {owner}'s options, so those for {stray!r} are ignored.")
    estimator = estimate_u if is_ethos_u(variant) else estimate_n78
    return estimator(network, variant, sram_kib, resolve(owner, declared, groups))
