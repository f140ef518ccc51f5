"""A folder that shows one layer's difference to someone who has not got the model."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np

from nnkit.comparison.findings import CandidateFindings, Findings, LayerFinding
from nnkit.errors import InputError
from nnkit.files import Kind, PathLike, write_folder
from nnkit.formats.tflite import write_tflite
from nnkit.graph import Layer, Network
from nnkit.runtime import Config, Recipe
from nnkit.tensor import Arrays, Tensor

SCRIPT = Template('''"""Shows how a backend differs from the reference on layer.tflite. Written by nnkit; format 1.

inputs.npz holds the real inputs, expected.npz the reference's outputs and actual.npz the candidate's, each in the
model's order. The exit status is 1 while the difference is a fault.
"""

from pathlib import Path

import numpy as np

import nnkit as nk
from nnkit import BackendOptions, Config

CANDIDATE = $candidate
REFERENCE = $reference
PLUGINS = $plugins
TOLERANCE = $tolerance

here = Path(__file__).parent
network = nk.load(here / "layer.tflite")
inputs, expected, actual = (list(np.load(here / f"{name}.npz").values()) for name in ("inputs", "expected", "actual"))

for theirs, ours in zip(expected, actual):
    wrong = np.argwhere(ours != theirs) if ours.shape == theirs.shape else []
    print(f"As recorded: {len(wrong)} of {theirs.size} values differ.")
    for index in map(tuple, wrong[:5]):
        print(f"  at {list(map(int, index))}: {ours[index]}, where the reference has {theirs[index]}")

with nk.dynamic_backends(*(path for path in PLUGINS if Path(path).exists())):
    if CANDIDATE is None or not set(CANDIDATE.backends) <= set(nk.available_backends()):
        if not actual:
            raise SystemExit("The candidate cannot run here, and it failed without outputs where it could.")
        print("The candidate cannot run here, so its recorded outputs stand in.")
        CANDIDATE = dict(zip(network.outputs, actual))
    given = dict(zip(network.inputs, inputs))
    result = nk.compare(network, given, {$name: CANDIDATE}, reference=REFERENCE, tolerance=TOLERANCE)
print(result)
raise SystemExit(0 if result.agrees else 1)
''')


def save_reproducer(
    folder: PathLike, findings: Findings, candidate: CandidateFindings, finding: LayerFinding, recipe: Recipe
) -> Path:
    if not finding.evidence.expected:
        raise InputError(f"{candidate.name} has no values for layer {finding.layer.name!r}")

    def standalone(config: Config, backend: str) -> Config:
        options = [group for group in (*recipe.options, *config.options) if group.backend_id == backend]
        return Config(dict.fromkeys([backend, "CpuRef"]), options)

    part, config = _cut_out(candidate.network, finding), candidate.config
    literals = {
        "candidate": standalone(config, finding.backend) if config and not config.after_layer else None,
        "reference": standalone(findings.reference_config, findings.reference),
        "plugins": [str(entry.file) for entry in recipe.registrations.values() if entry.file],
        "name": candidate.name,
        "tolerance": findings.tolerance.stated,
    }
    script = SCRIPT.substitute({key: repr(value) for key, value in literals.items()})
    files = {
        "reproduce.py": script.encode(),
        "layer.tflite": write_tflite(_named_for_tflite(part)),
        "inputs.npz": _packed(part.input_tensors, finding.evidence.inputs),
        "expected.npz": _packed(part.output_tensors, finding.evidence.expected),
        "actual.npz": _packed(part.output_tensors if finding.evidence.actual else (), finding.evidence.actual),
    }
    return write_folder(folder, files, Kind.REPRODUCER)


def _cut_out(network: Network, finding: LayerFinding) -> Network:
    """A recurrent layer keeps its state, which starts at zero as it did in the comparison."""
    layers = finding.evidence.group
    tensors = {tensor.name: tensor for layer in layers for tensor in (*layer.inputs, *layer.outputs)}
    states = tuple(state for state in network.states if all(tensor.name in tensors for tensor in state))
    hidden = {tensor.name for state in states for tensor in state}
    inputs, outputs = (
        tuple(tensors[name] for name in names if name not in hidden)
        for names in (finding.evidence.inputs, finding.evidence.actual or finding.evidence.expected)
    )
    return Network(layers, inputs, outputs, states, name="layer")


def _named_for_tflite(network: Network) -> Network:
    """In a TFLite file a layer goes by its first output's name, so that tensor takes the layer's."""
    taken = {tensor.name for layer in network.layers for tensor in (*layer.inputs, *layer.outputs)}
    names = {layer.outputs[0].name: layer.name for layer in network.layers if layer.name not in taken}

    def renamed(tensors: tuple) -> tuple:
        return tuple(replace(tensor, name=names.get(tensor.name, tensor.name)) for tensor in tensors)

    layers = (Layer(old.name, old.attributes, renamed(old.inputs), renamed(old.outputs)) for old in network.layers)
    return replace(network, layers=tuple(layers), output_tensors=renamed(network.output_tensors))


def _packed(tensors: Sequence[Tensor], values: Arrays) -> bytes:
    """As the tensors store them: against a reference of another precision, real values were compared."""
    stored = (values[t.name] if values[t.name].dtype == t.dtype else t.quantize(values[t.name]) for t in tensors)
    content = io.BytesIO()
    np.savez_compressed(content, *stored)
    return content.getvalue()
