"""One run of a PyTorch module, which keeps the tensors that a converted file may have too."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from nnkit.errors import InputError
from nnkit.graph import Names
from nnkit.tensor import Arrays, TensorInfo

PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "linear", "matmul")


class Record(NamedTuple):
    """A tensor that the module at `path` made, of the earlier records in `reads` if it did nothing else."""

    name: str
    path: str
    info: TensorInfo
    reads: tuple[str, ...] = ()


class _Call(NamedTuple):
    path: str
    reads: tuple[str, ...]
    earlier_records: int
    is_one_layer: bool


class Recorder:
    """It keeps what each submodule gets and gives, and what goes in and out of the products in between.

    A module that is called twice has two records, and each is a copy, which no in-place step changes.
    """

    def __init__(self, module: Any, errors: Mapping[str, np.ndarray]) -> None:
        self.records: list[Record] = []
        self.arrays: Arrays = {}
        self._module, self._errors, self._torch = module, errors, sys.modules["torch"]
        self._seen: dict[tuple[int, int], tuple[str, Any]] = {}  # it holds each tensor, so that no id is used again
        self._calls: list[_Call] = []
        self._counts: Counter[str] = Counter()
        self._constants = {_memory_of(one) for one in (*module.parameters(), *module.buffers())}

    def run(self, inputs: Sequence[np.ndarray], keywords: Sequence[str]) -> list[str]:
        """The names of the outputs."""
        torch, like = self._torch, next((p for p in self._module.parameters() if p.is_floating_point()), None)
        tensors = [torch.from_numpy(np.array(array)) for array in inputs]
        if like is not None:
            tensors = [x.to(like) if x.is_floating_point() else x.to(like.device) for x in tensors]
        self._seen = {(id(x), x._version): ("", x) for x in tensors}
        with self._hooked(), self._left_as_it_was(), torch.no_grad(), self._seeing_products():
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
        saved = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        with self._torch.random.fork_rng(devices=[]):
            self._torch.default_generator.manual_seed(0)
            try:
                yield
            finally:
                for buffer, values in saved:
                    buffer.data.copy_(values) if not self._torch.equal(buffer, values) else None

    @contextmanager
    def _seeing_products(self) -> Iterator[None]:
        """Under a mode for functions, torch's attention goes step by step, as it does for an exporter."""
        torch, operate = self._torch, self._operate

        class Operators(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[name-defined]
            def __torch_dispatch__(self, operator: Any, _: Any, arguments: tuple, keywords: dict | None = None) -> Any:
                return operate(operator, arguments, keywords or {})

        with torch.overrides.BaseTorchFunctionMode(), Operators():
            yield

    def _operate(self, operator: Any, arguments: tuple, keywords: dict) -> Any:
        call = self._calls[-1] if self._calls else _Call("", (), 0, False)
        kind = operator.overloadpacket.__name__
        is_product = kind in PRODUCTS or "scaled_dot_product" in kind
        is_bias = kind in ("add", "add_") and self._is_constant(arguments[1])
        if call.is_one_layer or not (is_product or is_bias):
            return operator(*arguments, **keywords)
        if is_product:
            arguments = tuple(self._within(call.path, "operand", one) for one in arguments)
        result = operator(*arguments, **keywords)
        made, *rest = result if isinstance(result, tuple) else (result,)
        made.copy_(changed) if (changed := self._within(call.path, "result", made)) is not made else None
        return (made, *rest) if rest else made

    def _within(self, path: str, role: str, value: Any) -> Any:
        """It, with its error if it has one. An operand may be a view, so that is not added in place."""
        is_new = is_tensor(value) and (role == "result" or (id(value), value._version) not in self._seen)
        if not (is_new and self._is_wanted(value)):
            return value
        name = self._name_for(f"{path}:{role}")
        value = value.clone() if name in self._errors else value
        self._keep(name, path, value, ())
        return value

    def _before(self, path: str) -> Callable[..., None]:
        def hook(module: Any, arguments: tuple, keywords: dict) -> None:
            caller = self._calls[-1].path if self._calls else ""
            given = (tensor for _, tensor in _tensors_in((arguments, keywords)))
            reads = tuple(self._record(f"{path}:input", caller, tensor, ()) for tensor in given)
            is_one_layer = type(module).__module__.startswith("torch.nn.") and next(module.children(), None) is None
            self._calls.append(_Call(path, reads, len(self.records), is_one_layer))

        return hook

    def _after(self, _: Any, __: tuple, result: Any) -> None:
        path, reads, earlier_records, _ = self._calls.pop()
        is_alone = len(self.records) == earlier_records
        for _, tensor in _tensors_in(result):
            self._record(f"{path}:output", path, tensor, reads if is_alone else ())

    def _record(self, role: str, path: str, tensor: Any, reads: tuple[str, ...]) -> str:
        if self._is_wanted(tensor) and (id(tensor), tensor._version) not in self._seen:
            self._keep(name := self._name_for(role), path, tensor, reads)
            self._seen[id(tensor), tensor._version] = name, tensor
        return self._seen.get((id(tensor), tensor._version), ("",))[0]

    def _is_wanted(self, tensor: Any) -> bool:
        return tensor.is_floating_point() and tensor.numel() and not self._is_constant(tensor)

    def _is_constant(self, value: Any) -> bool:
        return is_tensor(value) and _memory_of(value) in self._constants

    def _name_for(self, role: str) -> str:
        self._counts[role] += 1
        return role if self._counts[role] == 1 else f"{role} {self._counts[role]}"

    def _keep(self, name: str, path: str, tensor: Any, reads: tuple[str, ...]) -> None:
        if name in self._errors:
            tensor.copy_(tensor + self._torch.from_numpy(np.array(self._errors[name])).to(tensor.device))
        self.arrays[name] = array = as_numpy(tensor)
        self.records.append(Record(name, path, TensorInfo(array.shape, array.dtype), reads))


def _memory_of(tensor: Any) -> int:
    """The same for all its views."""
    return id(tensor if tensor._base is None else tensor._base)


def is_tensor(value: object) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor)


def _tensors_in(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if is_tensor(value):
        yield key, value
    elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
        for name, item in (value if isinstance(value, Mapping) else value._asdict()).items():
            yield from _tensors_in(item, str(name))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors_in(item, key)


def as_numpy(value: Any) -> np.ndarray:
    """A copy, with any floats in float32."""
    if is_tensor(value):
        value = (value.dequantize() if value.is_quantized else value).detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    array = np.array(value, order="C")
    if array.dtype.kind not in "biufc":
        raise InputError(f"A module's input is a tensor, an array, or a tuple or dict of them, not {value!r:.60}")
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
