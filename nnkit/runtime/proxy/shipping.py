"""Sending networks. Each array of weights crosses once, however many networks hold it."""

import hashlib
import io
import pickle
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkit.formats.cutting import Cut
from nnkit.graph import Network, SourceFile, Subgraph
from nnkit.ops import Operator
from nnkit.ops.base import is_built_in
from nnkit.runtime.proxy.payloads import reduced
from nnkit.runtime.proxy.peer import Handle, Peer
from nnkit.runtime.step import Step

SMALL_BYTES = 256  # an array of this size costs less than its handle
ALL = slice(None)
RECENT = 4  # networks and files that stay on another machine after their last use, since the next is often a variant


@dataclass(frozen=True)
class AbsentOperator(Operator):
    """Stands for an operator whose code the far side does not have."""


class FileWanted(BaseException):
    """A backend asks for a file that has not been sent. It must pass the backend's own handlers."""


@dataclass(frozen=True)
class Withheld:
    """Stands for a `SourceFile` that has not been sent."""

    format: str
    folder = None

    @property
    def content(self) -> bytes:
        raise FileWanted


class Part(NamedTuple):
    """A subgraph by its names."""

    layers: list[str]
    inputs: list[str]
    outputs: list[str]

    @classmethod
    def of(cls, subgraph: Subgraph | Step) -> "Part":
        return cls(*([item.name for item in items] for items in (subgraph.layers, subgraph.inputs, subgraph.outputs)))

    def within(self, network: Network) -> Subgraph:
        tensors = {tensor.name: tensor for tensor in (*network.sinks, *network.activations)}
        inputs, outputs = (tuple(tensors[name] for name in names) for names in (self.inputs, self.outputs))
        return Subgraph(network, tuple(map(network.layer, self.layers)), inputs, outputs)


class Shipments:
    """What one peer has been given."""

    def __init__(self, peer: Peer) -> None:
        self._peer = weakref.proxy(peer)
        self._networks: weakref.WeakKeyDictionary[Network, Handle] = weakref.WeakKeyDictionary()
        self._contents: weakref.WeakValueDictionary[object, Handle] = weakref.WeakValueDictionary()
        self._by_identity: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._recent: deque[Handle] = deque(maxlen=RECENT if peer.is_remote else 0)

    def network(self, network: Network) -> Handle:
        """Without its file."""
        if network not in self._networks:
            file = network.source_file
            packer = _Packer(content := io.BytesIO(), self, file.content if file else b"")
            packer.dump({field.name: getattr(network, field.name) for field in fields(network) if field.init})
            self._networks[network] = self._peer.handle(_unpack, content.getvalue(), *packer.arrays)
            self._recent.append(self._networks[network])
        return self._networks[network]

    def file(self, file: SourceFile) -> Handle:
        folder = None if self._peer.is_remote or not file.folder else str(file.folder)
        self._recent.append(content := self._bytes(file.content))
        return self._peer.handle(_file, file.format, content, folder)

    def pieces(self, name: str, file: Cut, whole: bytes) -> tuple[list[tuple[str, int, int, slice]], list[Any]]:
        """A file and its data as `opened.Plan` has them. What it borrows from the `whole` one does not cross again."""
        is_remote, content, done = self._peer.is_remote, file.content, 0
        spans: list[tuple[str, int, Any, slice]] = []
        large = (one for one in map(bytes, file.borrowed if is_remote else ()) if len(one) > SMALL_BYTES)
        for borrowed in sorted(large, key=content.find):
            source, start = (borrowed, 0) if _digest(borrowed) in self._contents else (whole, whole.find(borrowed))
            if start >= 0 and (place := content.find(borrowed, done)) >= 0:
                spans += (
                    (name, done, content[done:place], ALL),
                    (name, place, source, slice(start, start + len(borrowed))),
                )
                done = place + len(borrowed)
        spans.append((name, done, content[done:], ALL))
        spans += [(location, offset, data, ALL) for (location, offset), data in file.data.items()]
        sources = {id(source): source for _, _, source, _ in spans}
        numbers = {key: number for number, key in enumerate(sources)}
        sent = [self._bytes(one) if is_remote and len(one) > SMALL_BYTES else one for one in sources.values()]
        if is_remote and content is whole:
            self._recent.append(self._bytes(whole))
        return [(path, offset, numbers[id(source)], span) for path, offset, source, span in spans], sent

    def has(self, file: SourceFile) -> bool:
        return _digest(file.content) in self._contents

    def array(self, array: np.ndarray, file: bytes) -> Handle:
        """A TFLite file's weights are read in place. The file crosses instead of them, for a backend that wants it."""
        key = array.shape, array.dtype, _digest(array.ravel().view(np.uint8))
        whole = np.frombuffer(file, np.uint8)
        if array.flags.c_contiguous and np.may_share_memory(array, whole):
            offset = array.ctypes.data - whole.ctypes.data
            return self._once(key, np.ndarray, array.shape, array.dtype, self._bytes(file), offset)
        return self._once(key, np.asarray, array)

    def operator(self, operator: Operator) -> bytes:
        """Compiled code works in only one version of Python, so it stays on this machine."""
        import cloudpickle

        with suppress(TypeError, pickle.PicklingError):
            return b"" if self._peer.is_remote else cloudpickle.dumps(operator)
        return b""

    def _bytes(self, content: bytes) -> Handle:
        """A large file is hashed once for as long as it is there."""
        known = self._by_identity.get(id(content))
        if not (known and known.call[-1] is content):
            known = self._by_identity[id(content)] = self._once(_digest(content), bytes, content)
        return known

    def _once(self, key: object, *call: Any) -> Handle:
        return self._contents.get(key) or self._contents.setdefault(key, self._peer.handle(*call))


_shipments: weakref.WeakKeyDictionary[Peer, Shipments] = weakref.WeakKeyDictionary()


def shipments_to(peer: Peer) -> Shipments:
    return _shipments.get(peer) or _shipments.setdefault(peer, Shipments(peer))


class _Packer(pickle.Pickler):
    def __init__(self, content: io.BytesIO, shipments: Shipments, file: bytes) -> None:
        super().__init__(content, protocol=5)
        self._shipments, self._file = shipments, file
        self.arrays: list[Handle] = []

    def reducer_override(self, value: object) -> Any:
        return reduced(value)

    def persistent_id(self, value: object) -> int | bytes | None:
        if isinstance(value, np.ndarray) and value.nbytes > SMALL_BYTES:
            self.arrays.append(self._shipments.array(value, self._file))
            return len(self.arrays) - 1
        return self._shipments.operator(value) if isinstance(value, Operator) and not is_built_in(value) else None


def _digest(content: Any) -> bytes:
    return hashlib.sha256(content).digest()


def _unpack(content: bytes, *arrays: np.ndarray) -> Network:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: int | bytes) -> object:
            return arrays[key] if isinstance(key, int) else _operator(key)

    for array in arrays:
        array.setflags(write=False)
    return Network(**Unpacker(io.BytesIO(content)).load())


def _operator(content: bytes) -> Operator:
    with suppress(EOFError, ImportError, AttributeError):
        return pickle.loads(content)
    return AbsentOperator()


def _file(kind: Any, content: bytes, folder: str | None) -> SourceFile:
    return SourceFile(kind, content, Path(folder) if folder else None)
