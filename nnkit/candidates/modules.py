"""A PyTorch module as the reference: one layer that runs it as it is, and gives what each submodule got and made.

torch is never imported here. Whoever passes a module has done that.
"""

import inspect
import itertools
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.candidates.candidate import first_model
from nnkit.candidates.recording import Record, Recorder, as_numpy, is_tensor
from nnkit.data.arrays import random_inputs
from nnkit.data.dataset import Dataset, as_samples
from nnkit.errors import InputError, warn
from nnkit.graph import Layer, Network
from nnkit.graph.network import Metadata
from nnkit.ops import Operands, Operator
from nnkit.passes.layout import channels_first
from nnkit.tensor import Arrays, Tensor, TensorInfo

TRAINING = (
    "{} is in training mode, where dropout and batch normalization compute something else than an export does. "
    "Call .eval() on it first."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Module(Operator):
    module: Any
    keywords: tuple[str, ...]  # for its inputs. None if they go by position.
    records: tuple[Record, ...]

    def infer(self, *inputs: Tensor) -> tuple[TensorInfo, ...]:
        return tuple(record.info for record in self.records)

    def compute(self, operands: Operands, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(self.run(arrays).values())

    def run(self, inputs: Sequence[np.ndarray], errors: Mapping[str, np.ndarray] | None = None) -> Arrays:
        """Every record, with `errors` added to some as they are made."""
        recorder = Recorder(self.module, errors or {})
        recorder.run(inputs, self.keywords)
        if [record[:3] for record in recorder.records] != [record[:3] for record in self.records]:
            raise InputError(f"{type(self.module).__name__} takes another path or other shapes for this sample")
        return recorder.arrays

    def chain(self, name: str, known: Container[str]) -> list[str]:
        """The paths of the modules that lead to a record from a known one, in order."""
        by_name, paths = {record.name: record for record in self.records}, list[str]()
        while name in by_name and not (paths and name in known):
            paths.append(by_name[name].path)
            name = by_name[name].reads[0] if len(by_name[name].reads) == 1 else ""
        return list(dict.fromkeys(paths[::-1])) or [""]

    def between(self, name: str, known: Container[str]) -> list[str]:
        """The paths of all that ran after the first of the known records, and up to this one."""
        names = [record.name for record in self.records]
        start = next((index + 1 for index, one in enumerate(names) if one in known), 0)
        end = names.index(name) if name in names else -1  # it is an input
        return list(dict.fromkeys(record.path for record in self.records[start : end + 1]))

    def norm_after(self, path: str) -> str:
        """The batch normalization that reads what a module gave, and that an exporter would fold into it."""
        given = {record.name for record in self.records if record.path == path}
        readers = (record.path for record in self.records if not given.isdisjoint(record.reads))
        return next((one for one in readers if getattr(self.at(one), "running_var", None) is not None), "")

    def at(self, path: str) -> Any:
        return self.module.get_submodule(path)

    def described(self, path: str) -> str:
        """Its path and class, and the line where that class is defined."""
        kind, where = type(self.at(path)), ""
        with suppress(OSError, TypeError):  # a class that was typed at a prompt has no source
            where = f", {Path(inspect.getfile(kind)).name} line {inspect.getsourcelines(kind)[1]}"
        return f"{path or 'the module itself'} ({kind.__name__}{where})"


def is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def module_of(network: Network) -> Module | None:
    operator = network.layers[0].attributes if len(network.layers) == 1 else None
    return operator if isinstance(operator, Module) else None


def with_inputs(module: Any, inputs: Any, candidates: Any) -> tuple[Network, Any]:
    """The module as a network, and the inputs as that takes them. A photo, or no input, is made to fit the file."""
    export = first_model(candidates)
    if inputs is None or hasattr(inputs, "inputs_for"):
        return _network(module, _like(export(), inputs), by_keyword=False), inputs
    arrays = named_arrays(module, inputs)
    with suppress(Exception):  # a file of dynamic shapes loads only once the module's are known
        shapes = [info.shape for info in export().inputs.values()]
        lacks_batch = len(shapes) == len(arrays) and all(
            len(s) == a.ndim + 1 for s, a in zip(shapes, arrays.values(), strict=True)
        )
        arrays = {name: array[np.newaxis] for name, array in arrays.items()} if lacks_batch else arrays
    return _network(module, arrays, by_keyword=isinstance(inputs, Mapping)), arrays


def with_samples(module: Any, samples: Any, candidates: Any) -> tuple[Network, Any]:
    """As `with_inputs`, for many."""
    samples = as_numpy(samples) if is_tensor(samples) else as_samples(samples)
    if (first := next(rest := iter(samples), None)) is None:
        raise InputError("There are no samples to evaluate")
    network = with_inputs(module, first, candidates)[0]
    if isinstance(samples, Dataset | np.ndarray):
        return network, samples
    named: Iterable[Any] = (
        one if hasattr(one, "inputs_for") else named_arrays(module, one) for one in itertools.chain([first], rest)
    )
    return network, list(named) if isinstance(samples, Sequence) else named


def _like(export: Network, sample: Any) -> Arrays:
    """In real values, and with an image's channels first."""
    given, arrays = random_inputs(export) if sample is None else sample.inputs_for(export), {}
    for tensor in export.input_tensors:
        array = tensor.dequantize(given[tensor.name]) if tensor.quantization else given[tensor.name]
        is_channels_last = array.ndim == 4 and array.shape[-1] in (1, 3) and array.shape[1] not in (1, 3)
        arrays[tensor.name] = array.transpose(channels_first(4)) if is_channels_last else array
    return arrays


def named_arrays(module: Any, inputs: Any) -> Arrays:
    if isinstance(inputs, Mapping):
        return {str(name): as_numpy(value) for name, value in inputs.items()}
    is_several = isinstance(inputs, tuple | list) and all(is_tensor(x) or isinstance(x, np.ndarray) for x in inputs)
    names = []
    with suppress(ValueError):  # a traced module has no signature
        parameters = inspect.signature(module.forward).parameters.values()
        names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    unnamed = (f"input_{number}" for number in itertools.count(len(names)))
    return dict(zip(itertools.chain(names, unnamed), map(as_numpy, inputs if is_several else [inputs]), strict=False))


def _network(module: Any, inputs: Arrays, by_keyword: bool) -> Network:
    name, keywords = type(module).__name__, tuple(inputs) if by_keyword else ()
    if any(part.training and _minds_training(part) for part in module.modules()):
        warn(TRAINING.format(name))
    if any(one.is_floating_point() and one.element_size() < 4 for one in module.parameters()):
        raise InputError(
            f"{name} has narrow floats, whose rounding would pass for the export's. Pass its .float() form."
        )
    recorder = Recorder(module, {})
    try:
        outputs = recorder.run(list(inputs.values()), keywords)
    except MemoryError:
        raise
    except Exception as error:
        shapes = {name: array.shape for name, array in inputs.items()}
        raise InputError(f"{name} does not run on inputs of the shapes {shapes}: {error!r}") from error
    if not outputs:
        raise InputError(f"{name} returns no tensor")
    tensors = {record.name: record.info.named(record.name) for record in recorder.records}
    sources = tuple(TensorInfo(array.shape, array.dtype).named(key) for key, array in inputs.items())
    operator = Module(module=module, keywords=keywords, records=tuple(recorder.records))
    return Network(
        (Layer(name, operator, sources, tuple(tensors.values())),),
        sources,
        tuple(tensors[output] for output in outputs),
        name=name,
        metadata=Metadata(sources=tuple((record.name, record.path) for record in recorder.records)),
    )


def _minds_training(module: Any) -> bool:
    """A container that was put around parts in eval mode is in training mode itself, and none the worse for it."""
    nn = sys.modules["torch"].nn
    return next(module.children(), None) is None or isinstance(module, nn.MultiheadAttention)
