"""`nk.compare`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from nnkit.api.runtime import Runtime
from nnkit.formats.arrays import bind_inputs, random_inputs
from nnkit.graph.network import Network
from nnkit.progress import Progress
from nnkit.runtime.config import Config, ConfigLike, as_config

if TYPE_CHECKING:
    from nnkit.analysis.comparison import Comparison

Candidates = str | Config | Iterable[str | Config] | Mapping[str, ConfigLike]


def compare(
    network: Network,
    inputs: Any = None,
    candidates: Candidates | None = None,
    *,
    reference: ConfigLike = "CpuRef",
    runtime: Runtime | None = None,
    progress: Progress | None = None,
) -> "Comparison":
    """Runs each candidate beside the reference, layer by layer.

    A candidate is a backend id, which falls back to CpuRef, or a `Config`; a dict names them. The default is every
    available backend. Without inputs, seeded random data is used.
    """
    from nnkit.analysis.comparison import compare_networks

    progress = progress or Progress()
    arrays = random_inputs(network) if inputs is None else bind_inputs(network, inputs)
    with ExitStack() as stack:
        runtime = runtime or stack.enter_context(Runtime())
        if candidates is None:
            candidates = [backend for backend in runtime.device_spec.supported_backends if backend != reference]
        named = _named(candidates)
        baseline, *loaded = (
            stack.enter_context(runtime.load(network, _with_fallback(config), progress=progress))._loaded
            for config in (reference, *named.values())
        )
        return compare_networks(baseline, dict(zip(named, loaded, strict=True)), arrays, inputs is None, progress)


def _named(candidates: Candidates) -> dict[str, ConfigLike]:
    if isinstance(candidates, Mapping):
        return dict(candidates)
    listed = [candidates] if isinstance(candidates, str | Config) else candidates
    return {as_config(candidate).backends[0]: candidate for candidate in listed}


def _with_fallback(backends: ConfigLike) -> Config:
    return Config(dict.fromkeys([backends, "CpuRef"])) if isinstance(backends, str) else as_config(backends)
