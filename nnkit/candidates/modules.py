"""A PyTorch module as the reference: one layer that runs it as it is, and gives what each submodule got and made.

torch is never imported here. Whoever passes a module has done that.
"""

import inspect
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkit.candidates.candidate import first_model
from nnkit.data.arrays import random_inputs
from nnkit.data.dataset import Dataset, as_samples
from nnkit.errors import InputError, warn
from nnkit.graph import Layer, Names, Network
from nnkit.graph.network import Metadata
from nnkit.ops import Operands, Operator
from nnkit.passes.layout import channels_first
from nnkit.tensor import Arrays, Tensor, TensorInfo

TRAINING = (
    "{} is in training mode, where dropout and batch normalization compute something else than an export does. "
    "Call .eval() on it first."
)


class Record(NamedTuple):
    """A tensor that the module at `path` made, of the earlier records in `reads` if it did nothing else."""

    name: str
    path: str
    info: TensorInfo
    reads: tuple[str, ...] = ()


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
        recorder = _Recorder(self.module, errors or {})
        recorder.run(inputs, self.keywords)
        if [record[:3] for record in recorder.records] != [record[:3] for record in self.records]:
            raise InputError(f"{type(self.module).__name__} takes another path or other shapes for this sample")
        return recorder.arrays

    def chain(self, name: str, known: Callable[[str], bool]) -> list[str]:
        """The paths of the modules that lead to a record from a known one, in order."""
        by_name, paths = {record.name: record for record in self.records}, list[str]()
        while name in by_name and not (paths and known(name)):
            paths.append(by_name[name].path)
            name = by_name[name].reads[0] if len(by_name[name].reads) == 1 else ""
        return paths[::-1]

    def described(self, path: str) -> str:
        """Its path and class, and the line where that class is defined."""
        kind, where = type(self.module.get_submodule(path)), ""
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
    samples = _numpy(samples) if _is_tensor(samples) else as_samples(samples)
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
    """Copies of its inputs, by the names that its `forward` has for them."""
    if isinstance(inputs, Mapping):
        return {str(name): _numpy(value) for name, value in inputs.items()}
    is_several = isinstance(inputs, tuple | list) and all(_is_tensor(x) or isinstance(x, np.ndarray) for x in inputs)
    names = []
    with suppress(ValueError):  # a traced module has no signature
        parameters = inspect.signature(module.forward).parameters.values()
        names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    unnamed = (f"input_{number}" for number in itertools.count(len(names)))
    return dict(zip(itertools.chain(names, unnamed), map(_numpy, inputs if is_several else [inputs]), strict=False))


def _network(module: Any, inputs: Arrays, by_keyword: bool) -> Network:
    name, keywords = type(module).__name__, tuple(inputs) if by_keyword else ()
    if any(part.training and _minds_training(part) for part in module.modules()):
        warn(TRAINING.format(name))
    if any(one.is_floating_point() and one.element_size() < 4 for one in module.parameters()):
        raise InputError(
            f"{name} has narrow floats, whose rounding would pass for the export's. Pass its .float() form."
        )
    recorder = _Recorder(module, {})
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


class _Recorder:
    """One run. A module that is called twice has two records, and each is a copy, which no in-place step changes."""

    def __init__(self, module: Any, errors: Mapping[str, np.ndarray]) -> None:
        self.records: list[Record] = []
        self.arrays: Arrays = {}
        self._module, self._errors, self._torch = module, errors, sys.modules["torch"]
        self._seen: dict[tuple[int, int], tuple[str, Any]] = {}  # it holds each tensor, so that no id is used again
        self._calls: list[tuple[str, tuple[str, ...], int]] = []
        self._counts: Counter[str] = Counter()

    def run(self, inputs: Sequence[np.ndarray], keywords: Sequence[str]) -> list[str]:
        """The names of the outputs."""
        torch, like = self._torch, next((p for p in self._module.parameters() if p.is_floating_point()), None)
        tensors = [torch.from_numpy(np.array(array)) for array in inputs]
        if like is not None:
            tensors = [x.to(like) if x.is_floating_point() else x.to(like.device) for x in tensors]
        self._seen = {(id(x), x._version): ("", x) for x in tensors}
        with self._hooked(), self._left_as_it_was(), torch.no_grad():
            result = self._module(**dict(zip(keywords, tensors, strict=True))) if keywords else self._module(*tensors)
        names, outputs = Names([*self.arrays, *keywords]), []
        for key, tensor in _tensors_in(result):
            outputs.append(name := names.claim(key or "output"))
            inner = self._seen.get((id(tensor), tensor._version), ("",))[0]
            twin = next((record for record in self.records if record.name == inner), None)
            self._keep(name, twin.path if twin else "", tensor, twin.reads if twin else ())
        return outputs

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        thread = threading.get_ident()

        def ours(hook: Callable[..., None]) -> Callable[..., None]:
            """While a widget works, a cell may call the module too."""
            return lambda *arguments: hook(*arguments) if threading.get_ident() == thread else None

        with ExitStack() as hooks:
            for path, part in self._module.named_modules():
                if not isinstance(part, self._torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_pre_hook(ours(self._before(path)), with_kwargs=True))
                    hooks.enter_context(part.register_forward_hook(ours(self._after)))
            yield

    @contextmanager
    def _left_as_it_was(self) -> Iterator[None]:
        """In training mode a run changes the statistics of normalizations, and draws random numbers."""
        saved = [(buffer, buffer.clone(), buffer._version) for buffer in self._module.buffers()]
        with self._torch.random.fork_rng(devices=[]):
            self._torch.default_generator.manual_seed(0)
            try:
                yield
            finally:
                for buffer, values, _ in saved:
                    buffer.data.copy_(values) if not self._torch.equal(buffer, values) else None

    def _before(self, path: str) -> Callable[..., None]:
        def hook(_: Any, arguments: tuple, keywords: dict) -> None:
            caller = self._calls[-1][0] if self._calls else ""
            given = (tensor for _, tensor in _tensors_in((arguments, keywords)))
            reads = tuple(self._record(f"{path}:input", caller, tensor, ()) for tensor in given)
            self._calls.append((path, reads, len(self.records)))

        return hook

    def _after(self, _: Any, __: tuple, result: Any) -> None:
        path, reads, earlier = self._calls.pop()
        is_alone = len(self.records) == earlier
        for _, tensor in _tensors_in(result):
            self._record(f"{path}:output", path, tensor, reads if is_alone else ())

    def _record(self, role: str, path: str, tensor: Any, reads: tuple[str, ...]) -> str:
        is_wanted = tensor.is_floating_point() and tensor.numel() and not isinstance(tensor, self._torch.nn.Parameter)
        if is_wanted and (id(tensor), tensor._version) not in self._seen:
            self._counts[role] += 1
            name = role if self._counts[role] == 1 else f"{role} {self._counts[role]}"
            self._keep(name, path, tensor, reads)
            self._seen[id(tensor), tensor._version] = name, tensor
        return self._seen.get((id(tensor), tensor._version), ("",))[0]

    def _keep(self, name: str, path: str, tensor: Any, reads: tuple[str, ...]) -> None:
        if name in self._errors:
            tensor.add_(self._torch.from_numpy(np.array(self._errors[name])).to(tensor))
        self.arrays[name] = array = _numpy(tensor)
        self.records.append(Record(name, path, TensorInfo(array.shape, array.dtype), reads))


def _is_tensor(value: object) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor)


def _tensors_in(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if _is_tensor(value):
        yield key, value
    elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
        for name, item in (value if isinstance(value, Mapping) else value._asdict()).items():
            yield from _tensors_in(item, str(name))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors_in(item, key)


def _numpy(value: Any) -> np.ndarray:
    """A copy, with any floats in float32."""
    if _is_tensor(value):
        value = (value.dequantize() if value.is_quantized else value).detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    array = np.array(value, order="C")
    if array.dtype.kind not in "biufc":
        raise InputError(f"A module's input is a tensor, an array, or a tuple or dict of them, not {value!r:.60}")
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
