"""A folder that shows one layer's difference to someone who has not got the model."""

import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np

from nnkit.comparison.findings import CandidateFindings, Evidence, Findings, LayerFinding
from nnkit.errors import InputError
from nnkit.files import Kind, PathLike, write_folder
from nnkit.formats.parts import End, carrier
from nnkit.formats.tflite import write_tflite
from nnkit.graph import Layer, Network, Subgraph, run_reference
from nnkit.judging.measures import span_of
from nnkit.runtime import Config, FileProxy, Recipe, resolve
from nnkit.tensor import Arrays, Tensor

SCRIPT = Template('''"""Shows how a backend differs from the reference on $file. Written by nnkit; format 1.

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
network = nk.load(here / "$file")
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
STANDALONE = Template('''"""Shows a wrong result on $file, with only numpy and the runtime. Written by nnkit; format 1.

inputs.npz holds the inputs, expected.npz the right outputs and actual.npz those that were seen, each in the model's
order. The exit status is 1 while an output is further off than its limit, or the runtime fails.
"""

from pathlib import Path

import numpy as np

LIMITS = $limits

here = Path(__file__).parent
path = str(here / "$file")
inputs, expected = (list(np.load(here / f"{name}.npz").values()) for name in ("inputs", "expected"))

$runtime

status = 0
for number, (ours, right, limit) in enumerate(zip(outputs, expected, LIMITS)):
    if ours.size != right.size:
        raise SystemExit(f"Output {number} has the shape {ours.shape}, not {right.shape}.")
    ours = ours.reshape(right.shape)
    wrong = np.argwhere(~np.isclose(ours.astype(float), right.astype(float), rtol=0, atol=limit, equal_nan=True))
    print(f"Output {number}: {len(wrong)} of {right.size} values are off by more than {limit:g}.")
    for index in map(tuple, wrong[:5]):
        print(f"  at {list(map(int, index))}: {ours[index]}, where {right[index]} is right")
    status |= bool(len(wrong))
raise SystemExit(status)
''')


def save_reproducer(
    folder: PathLike, findings: Findings, candidate: CandidateFindings, finding: LayerFinding, recipe: Recipe
) -> Path:
    if not finding.evidence.expected:
        raise InputError(f"{candidate.name} has no values for layer {finding.layer.name!r}")

    def standalone(config: Config, backend: str) -> Config:
        options = [group for group in (*recipe.options, *config.options) if group.backend_id == backend]
        return Config(dict.fromkeys([backend, "CpuRef"]), options)

    config, evidence = candidate.config, finding.evidence
    backend_id = next((key for key in recipe.registrations if finding.backend in (key, f"{key}'s CPU kernels")), "")
    literals = {
        "candidate": standalone(config, backend_id or finding.backend) if config and not config.after_layer else None,
        "reference": standalone(findings.reference_config, findings.reference),
        "plugins": [str(entry.file) for entry in recipe.registrations.values() if entry.file],
        "name": candidate.name,
        "tolerance": findings.tolerance.stated,
    }
    words, template = {key: repr(value) for key, value in literals.items()}, SCRIPT
    backend = recipe.registrations[backend_id].create() if config and backend_id else None
    if config and isinstance(backend, FileProxy) and not evidence.is_other_form:
        backend.settings = resolve(backend_id, backend.options, (*recipe.options, *config.options))
        files, limits = _own_part(backend, Subgraph.of(candidate.network, evidence.group), evidence)
        if script := backend.script():
            words, template = {"runtime": script, "limits": repr(limits)}, STANDALONE
    else:
        part = _cut_out(candidate.network, finding)
        files = {
            "layer.tflite": write_tflite(_named_for_tflite(part)),
            "inputs.npz": _packed(_stored(part.input_tensors, evidence.inputs)),
            "expected.npz": _packed(_stored(part.output_tensors, evidence.expected)),
            "actual.npz": _packed(_stored(part.output_tensors if evidence.actual else (), evidence.actual)),
        }
    script = template.substitute(words, file=next(iter(files)))
    return write_folder(folder, {"reproduce.py": script.encode(), **files}, Kind.REPRODUCER)


def _own_part(backend: FileProxy, layers: Subgraph, evidence: Evidence) -> tuple[dict[str, bytes], list[float]]:
    """The very file that the runtime was given, with its tensors as that has them; and how far each may be off."""
    parts, part = backend.part_for(layers)
    if not part.file or part.file.data:
        raise InputError(f"{layers.layers[0].name!r} is none of the file's operators, or is too large for one file")
    right = evidence.inputs | run_reference(layers.layers, evidence.inputs) | evidence.expected
    fed, results = ({end.key: end for end in side if not end.is_count} for side in (part.fed, part.results))
    outputs = [results[end.key] for end in part.outputs if end]
    judged = next((end.key for end in part.results if end.tensor.name == evidence.tensor), outputs[-1].key)

    def in_file(end: End, values: Arrays) -> np.ndarray:
        seen = next((one for one in part.results if one.key == end.key and one.tensor.name in values), end)
        array = seen.to_file((right | values)[seen.tensor.name])
        if extent := dict(layers.network.extents).get(end.tensor.name):
            array = array.take(range(int((right | values).get(extent.length.name, 0))), extent.axis)
        return array.view(carrier(array.dtype))

    def limit_of(end: End) -> float:
        limit = evidence.judgement.limit.amount
        if end.key != judged:
            return sys.float_info.max
        if end.tensor.is_float:
            return limit * span_of(right[end.tensor.name].astype(np.float64))
        return (limit + 0.5) * end.tensor.scale if end.is_real else limit

    files = {
        f"layer.{parts.origin.file.format}": part.file.content,
        "inputs.npz": _packed(in_file(fed[end.key], {}) if end.key in fed else end.blank() for end in part.inputs),
        "expected.npz": _packed(in_file(end, {}) for end in outputs),
        "actual.npz": _packed(in_file(end, evidence.actual) for end in outputs if evidence.actual),
    }
    return files, [float(limit_of(end)) for end in outputs]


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


def _stored(tensors: Sequence[Tensor], values: Arrays) -> list[np.ndarray]:
    """Against a reference of another precision, real values were compared."""
    return [values[t.name] if values[t.name].dtype == t.dtype else t.quantize(values[t.name]) for t in tensors]


def _packed(arrays: Iterable[np.ndarray]) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(content, *arrays)
    return content.getvalue()
