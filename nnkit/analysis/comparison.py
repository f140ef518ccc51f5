"""Comparing candidates with a reference, layer by layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nnkit.analysis.metrics import largest_error, unit_of
from nnkit.graph.network import Network
from nnkit.progress import Progress
from nnkit.runtime.execution import Arrays, run_step
from nnkit.runtime.loaded import LoadedNetwork

COLUMNS = ["candidate", "layer", "op", "backend", "isolated", "cumulative", "unit", "verdict"]
CLOSE = {"steps": 1, "of range": 1e-4}


@dataclass(frozen=True, repr=False)
class Comparison:
    """`layers` has a row for each candidate and layer.

    A layer's isolated error is what it adds when fed the reference's inputs. Its cumulative error is what is left
    after every layer before it has run on the candidate too.
    """

    network: Network
    reference: str
    layers: pd.DataFrame
    outputs: dict[str, Arrays]
    reference_outputs: Arrays
    devices: dict[str, str]
    random_input: bool

    def plot(self, ax: Any = None) -> Any:
        from nnkit.views.comparison import plot_errors

        return plot_errors(self, ax)

    def __repr__(self) -> str:
        from nnkit.views.comparison import summary

        return summary(self)


def compare_networks(
    reference: LoadedNetwork,
    candidates: Mapping[str, LoadedNetwork],
    inputs: Arrays,
    random_input: bool,
    progress: Progress,
) -> Comparison:
    sources = inputs | reference.zero_state()
    expected = reference.run_unfused(sources, progress)
    rows = [row for name, loaded in candidates.items() for row in _rows(name, loaded, sources, expected, progress)]
    return Comparison(
        network=reference.network,
        reference=reference.config.backends[0],
        layers=pd.DataFrame(rows, columns=COLUMNS),
        outputs={name: loaded.run(sources) for name, loaded in candidates.items()},
        reference_outputs=reference.run(sources),
        devices={name: loaded.devices.get(loaded.config.backends[0], "") for name, loaded in candidates.items()},
        random_input=random_input,
    )


def _rows(name: str, loaded: LoadedNetwork, sources: Arrays, expected: Arrays, progress: Progress) -> Iterator[tuple]:
    drifted = loaded.run_unfused(sources, progress)
    for layer in progress.track(f"Comparing {name}", loaded.network.layers):
        step = loaded.step_for(layer)
        isolated, cumulative = (
            max(largest_error(values[tensor.name], expected[tensor.name]) for tensor in layer.outputs)
            for values in (run_step(step, expected), drifted)
        )
        unit = unit_of(layer.outputs[0])
        if step.backend != loaded.config.backends[0]:
            verdict = "fallback"
        else:
            verdict = "exact" if isolated == 0 else "close" if isolated <= CLOSE[unit] else "fault"
        yield name, layer.name, layer.op, step.backend, isolated, cumulative, unit, verdict
