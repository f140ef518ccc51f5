"""What a result was made of, for someone who has only its report."""

import hashlib
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

from nnkit.graph import Network
from nnkit.graph.card import size_of
from nnkit.runtime import BackendOptions, Config

PACKAGES = (
    "nnkit",
    "numpy",
    "pyopencl",
    "tosa-tools",
    "ai-edge-litert",
    "onnxruntime",
    "openvino",
    "tflite-micro",
    "pycocotools",
)


class Ran(NamedTuple):
    """`config` is None for tensors dumped elsewhere. `device` has the runtime's version, as its backend tells it."""

    network: Network
    config: Config | None
    device: str = ""


def provenance(
    reference: Ran, inputs: Mapping[str, str], candidates: Mapping[str, Ran], options: Sequence[BackendOptions]
) -> dict[str, str]:
    """`options` are the runtime's, which a Config's own override."""
    facts = {"Model": _model(reference.network), **inputs, "Reference": _setup(reference, options)}
    for number, (name, candidate) in enumerate(candidates.items(), 1):
        form = "" if candidate.network is reference.network else f" Its model: {_model(candidate.network)}."
        facts[f"Candidate {number}"] = f"{name}: {_setup(candidate, options)}{form}"
    return facts | {"Machine": platform.platform(), "Versions": ", ".join(_versions())}


def digest(content: bytes) -> str:
    return f"SHA-256 {hashlib.sha256(content).hexdigest()}"


def _model(network: Network) -> str:
    file = f", from a file with {digest(network.source_file.content)}" if network.source_file else ""
    return f"{network.name}, {size_of(network)}{file}"


def _setup(ran: Ran, options: Sequence[BackendOptions]) -> str:
    if not (config := ran.config):
        return ran.device
    whole = config.replace(options=[*(one for one in options if one.backend_id in config.backends), *config.options])
    return f"{whole!r}{f' on {ran.device}' * bool(ran.device)}."


def _versions() -> list[str]:
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return versions
