"""Finding the layers, or the groups of them, that make a backend raise while it loads a network."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnkit.comparison.fusion import MOST_NAMED, NARROWING, Piece, layers_in, narrowest, pieces_of
from nnkit.errors import BackendError
from nnkit.graph import Network, Subgraph
from nnkit.progress import Progress
from nnkit.runtime import MEND, Backend, Config, blaming, compile_subgraph, partition

MOST_GROUPS = 8  # in one subgraph: each costs a search, with a compilation at every turn


class LoadFailure(NamedTuple):
    """`group` has several if they only fail together."""

    backend: str
    message: str
    group: Sequence[Piece]


LoadFailures = Mapping[str, LoadFailure]  # by the name of the layer that is blamed


def find_load_failures(
    network: Network, config: Config, backends: Mapping[str, Backend], progress: Progress
) -> LoadFailures:
    """A file that fails in every part, or only as a whole, has no layer to blame."""
    failures, pin = {}, config.pin
    backend_of = {layer.name: "" for layer in network.layers}
    unit_of = {layer: unit for one in backends.values() for unit in one.units(network) for layer in unit.layers}
    pieces = pieces_of(network.layers, unit_of) if network.layers else ()
    for piece in progress.track("Finding the layers that fail to load", pieces):
        for backend_id in (key for key in (pin.get(piece.chief.name, ""), *config.backends) if key in backends):
            try:
                if _takes(backend_id, backends[backend_id], Subgraph.of(network, piece.layers)):
                    backend_of |= {layer.name: backend_id for layer in piece.layers}
                    break
            except BackendError as error:
                failures[piece.chief.name] = LoadFailure(backend_id, str(error).replace(f" {MEND}.", ""), [piece])
                break
    if unit_of and len(failures) == len(pieces) and len({unit.operators for unit in unit_of.values()} - {()}) > 1:
        return {}
    for backend_id, subgraph in partition(network, backend_of, set(unit_of.values())):
        if backend_id:
            own = pieces_of(subgraph.layers, unit_of)
            failures |= _failing_groups(backend_id, backends[backend_id], network, own, progress)
    is_whole_file = unit_of and any(len(failure.group) == len(pieces) > MOST_NAMED for failure in failures.values())
    return {} if is_whole_file else failures


def to_rescue(failures: LoadFailures) -> list[str]:
    """The layers that must run elsewhere, for the rest to load."""
    return [layer.name for failure in failures.values() for layer in failure.group[-1].layers]


def _failing_groups(
    backend_id: str, backend: Backend, network: Network, rest: Sequence[Piece], progress: Progress
) -> LoadFailures:
    def error_in(pieces: Sequence[Piece]) -> str:
        progress.report(NARROWING, 0, 0)
        try:
            _takes(backend_id, backend, Subgraph.of(network, layers_in(pieces)))
        except BackendError as error:
            return str(error)
        return ""

    failures: dict[str, LoadFailure] = {}
    while len(rest) > 1 and len(failures) < MOST_GROUPS and error_in(rest):
        group = narrowest(rest, lambda pieces: bool(error_in(pieces)))
        failures[group[-1].chief.name] = LoadFailure(backend_id, error_in(group), group)
        rest = rest[rest.index(group[-1]) + 1 :]
    return failures


def _takes(backend_id: str, backend: Backend, part: Subgraph) -> bool:
    for layer in part.layers:
        with blaming(backend_id, f"to say whether it supports layer {layer.name!r}"):
            if not backend.is_layer_supported(layer):
                return False
    steps, failures = compile_subgraph(backend_id, backend, part)
    for step in steps:
        step.close()
    return not failures
