"""What happens to a tensor where two backends meet."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from nnkit.runtime.backend import Backend
from nnkit.runtime.step import Step


class Transfer(NamedTuple):
    """A tensor is imported, which moves nothing, if both backends work in the host's memory. Else it is copied."""

    tensor: str
    source: str
    destination: str
    method: Literal["import", "copy"]
    bytes: int
    bytes_moved: int


def find_transfers(steps: Sequence[Step], backends: Mapping[str, Backend]) -> list[Transfer]:
    """In execution order. A tensor goes by way of the host, so between two devices it moves twice."""
    writers = {tensor.name: step.backend for step in steps for tensor in step.outputs}
    transfers, on_host, imported = [], set(), set()
    for step in steps:
        for name, nbytes in {tensor.name: tensor.nbytes for tensor in step.inputs}.items():
            source = writers.get(name, step.backend)
            if source == step.backend or (name, step.backend) in imported:
                continue
            shared_by_source, shared_by_reader = (backends[end].uses_host_memory for end in (source, step.backend))
            copies = (not shared_by_source and name not in on_host) + (not shared_by_reader)
            on_host.add(name)
            if shared_by_reader:
                imported.add((name, step.backend))
            method: Literal["import", "copy"] = "copy" if copies else "import"
            transfers.append(Transfer(name, source, step.backend, method, nbytes, copies * nbytes))
    return transfers
