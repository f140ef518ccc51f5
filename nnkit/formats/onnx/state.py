"""Recurrent state, which ONNX lacks.

In a file, each state is an input whose default is its first value, and an output. The model's metadata pairs them, so
that nnkit carries the state from run to run again when it reads the file.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from nnkit.errors import ModelError
from nnkit.formats.onnx.values import Store
from nnkit.graph import Network, State
from nnkit.tensor import Tensor

# Its value is JSON. `states` maps the name of each input to that of its output, and `shown` lists those of the outputs
# that are results as well.
STATES_KEY = "nnkit.states.v1"


def record_states(model: onnx.ModelProto, network: Network) -> None:
    if network.states:
        defaults = network.zero_state().items()
        model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in defaults)
        pairs = {before.name: after.name for before, after in network.states}
        shown = [name for name in pairs.values() if name in network.outputs]
        model.metadata_props.add(key=STATES_KEY, value=json.dumps({"states": pairs, "shown": shown}))


@dataclass(frozen=True)
class RecordedStates:
    pairs: dict[str, str]
    shown: list[str]
    first_values: dict[str, np.ndarray]

    def restored(self, network: Network) -> Network:
        """The network, with these of its inputs and outputs as its state."""
        if not self.pairs:
            return network
        ends = {tensor.name: tensor for tensor in (*network.input_tensors, *network.output_tensors)}
        states = tuple(State(ends[before], ends[after]) for before, after in self.pairs.items())
        for before, after in states:
            if len({(each.shape, each.dtype) for each in (before, after, self.first_values[before.name])}) > 1:
                raise ModelError(f"The state {before.name!r} is {before}, unlike its first or its next value")
        hidden = set(self.pairs.values()) - set(self.shown)
        return replace(
            network,
            input_tensors=tuple(tensor for tensor in network.input_tensors if tensor.name not in self.pairs),
            output_tensors=tuple(tensor for tensor in network.output_tensors if tensor.name not in hidden),
            states=states,
            initial_values=tuple(
                Tensor.constant(name, value) for name, value in self.first_values.items() if value.any()
            ),
        )


def take_states(model: onnx.ModelProto, store: Store) -> RecordedStates:
    """The pairs that the model still has. Their inputs lose their defaults, and so are read as true inputs."""
    record: Any = next((json.loads(entry.value) for entry in model.metadata_props if entry.key == STATES_KEY), {})
    inputs, outputs = ({entry.name for entry in side} for side in (model.graph.input, model.graph.output))
    recorded = record.get("states", {})
    pairs = {before: after for before, after in recorded.items() if before in inputs and after in outputs}
    first_values = {}
    for default in [entry for entry in model.graph.initializer if entry.name in pairs]:
        first_values[default.name] = store.array(default)
        model.graph.initializer.remove(default)
    return RecordedStates({name: pairs[name] for name in first_values}, record.get("shown", []), first_values)
