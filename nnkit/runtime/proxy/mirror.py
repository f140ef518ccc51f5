"""A far workload's extras, mirrored here by their annotations.

The far side sends an outline: the plain data, and only a mark for each function and for whatever may be large.
Those are called, or fetched, when they are wanted.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cache, partial
from operator import call, getitem
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np

from nnkit.extras import LARGE, Run, without_none
from nnkit.graph import Subgraph
from nnkit.limits import limits
from nnkit.runtime.backend import Workload
from nnkit.runtime.proxy import service
from nnkit.runtime.proxy.frames import Damaged
from nnkit.runtime.proxy.peer import Handle
from nnkit.runtime.proxy.plain import typed
from nnkit.runtime.proxy.shipping import Part, shipments_to
from nnkit.runtime.proxy.workloads import FarRun, believing, leave_out_transit, whole
from nnkit.runtime.step import Step
from nnkit.tensor import Tensor


def far_workload(run: FarRun, close: Callable[[], None], extras: Mapping[str, Any]) -> Workload:
    mirror = _Mirror(run, run.part)
    workload = run.peer.handle(getattr, run.step, "workload")
    return Workload(run, close=close, **mirror.fields(service.mirrored_fields(Workload), extras, workload))


@dataclass(frozen=True)
class _Mirror:
    """A tensor's name means one of `part`'s ends."""

    run: FarRun
    part: Subgraph

    def fields(self, hints: Mapping[str, Any], outline: Mapping[str, Any], far: Handle) -> dict[str, Any]:
        handle = partial(self.run.peer.handle, getattr, far)
        return {name: self._of(hint, outline[name], handle(name)) for name, hint in hints.items()}

    def _of(self, hint: Any, outline: Any, far: Handle) -> Any:
        kind = without_none(hint)
        if outline is None and kind is not hint:
            return None
        if kind is bytes:
            return _Later(partial(self._fetch, bytes, far))
        if get_origin(kind) is Callable:
            return partial(self._call, get_args(kind)[-1], far)
        if get_origin(kind) is Annotated and LARGE in get_args(kind):
            entry = partial(self.run.peer.handle, getitem, far)
            entries = get_args(get_args(kind)[0])[1]
            return _Fetched(typed(list[str], outline), lambda key: self._fetch(entries, entry(key)))
        if kind == dict[str, Tensor]:
            ends = {tensor.name: tensor for tensor in (*self.part.inputs, *self.part.outputs)}
            return {key: ends[name] for key, name in typed(dict[str, str], outline).items()}
        if isinstance(kind, type) and is_dataclass(kind):
            return _lazy(kind)(**self.fields(service.mirrored_fields(kind), outline, far))
        return typed(kind, outline)

    def _call(self, returns: Any, far: Handle, *arguments: Any) -> Any:
        """A function takes nothing, a subgraph, or arrays. What it makes of arrays is plain data."""
        peer = self.run.peer
        if arguments and isinstance(part := arguments[0], Subgraph):
            sent = peer.handle(Part.within, Part.of(part), shipments_to(peer).network(part.network))
            return replace(self, part=part)._result(returns, peer.handle(call, far, sent))
        if returns == Run:
            run = FarRun(peer, peer.handle(service.with_workload, self.run.step, far), self.part)
            return Workload(run, close=partial(peer.tell, Step.close, run.step))
        started = time.perf_counter()
        seconds, result = peer.ask((service.timed, far), tuple[float, returns], arrays=arguments).value
        leave_out_transit(peer, started, seconds)
        return result

    def _result(self, kind: type, far: Handle) -> Any:
        outline = self.run.peer.ask((service.outline_of, kind, far)).value
        with believing(self.run.peer):
            return self._of(kind, outline, far)

    def _fetch(self, kind: Any, far: Handle) -> Any:
        peer = self.run.peer
        (form, content), payload = peer.ask((service.fetch, far), tuple[str, Any], most_payload=limits.file_bytes)
        with believing(peer):
            if form != "json":
                dtype = np.dtype(np.uint8 if form == "bytes" else np.sctypeDict[form])
                if dtype.kind not in "biufc":
                    raise Damaged(f"an array cannot hold {dtype}")
                (array,) = whole(payload, [(typed(tuple[int, ...], content), dtype)])
                content = array.tobytes() if form == "bytes" else array
            if not (kind is Any or isinstance(content, kind)):
                raise Damaged(f"a {type(content).__name__} came in place of a {kind.__name__}")
        return content


class _Later:
    def __init__(self, fetch: Callable[[], Any]) -> None:
        self.get = cache(fetch)


@cache
def _lazy(kind: type) -> type:
    """The dataclass, with its fields of bytes fetched when they are first read."""

    def read(self: Any, name: str) -> Any:
        value = object.__getattribute__(self, name)
        return value.get() if isinstance(value, _Later) else value

    return type(kind.__name__, (kind,), {"__getattribute__": read}) if bytes in get_type_hints(kind).values() else kind


class _Fetched(Mapping[str, Any]):
    def __init__(self, names: Sequence[str], fetch: Callable[[str], Any]) -> None:
        self._names, self._fetch = dict.fromkeys(names), cache(fetch)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
