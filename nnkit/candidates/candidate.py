"""`nk.Candidate`, and the many spellings that become one."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.data.array_files import SUFFIXES
from nnkit.data.dump import Dump
from nnkit.errors import InputError, NnkitError
from nnkit.files import expanded
from nnkit.formats.loading import NetworkLike, as_network, declared_inputs, load
from nnkit.graph import Network
from nnkit.runtime import Config, ConfigLike, Runtime, as_config

# Their fastest kernels are known to deviate, which would drown what a user is looking for.
ONLY_BY_NAME = ("LiteRT", "OnnxRuntime", "TFLiteMicro", "OpenVINO")
MODEL_SUFFIXES = (".tflite", ".onnx")


@dataclass(frozen=True, init=False)
class Candidate:
    """A model on some backends, to be set against a reference.

    `model` is a Network, a path, a repair's result or a `Dump`; None stands for the reference's own. `backends` is an
    id, which falls back to CpuRef, ids in order of preference, or a `Config`. The default is CpuRef, or a repair's own.
    """

    model: Any
    config: Config
    name: str

    def __init__(
        self, model: NetworkLike | Dump | None = None, backends: ConfigLike | None = None, *, name: str = ""
    ) -> None:
        if not (model is None or _is_model(model) or isinstance(model, str | os.PathLike | Dump)):
            raise InputError(f"A candidate's model is a Network, a path or a Dump, not {type(model).__name__}")
        if isinstance(model, Dump) and backends is not None:
            raise InputError("A dump was made elsewhere, so it takes no backends")
        config = getattr(model, "config", "CpuRef") if backends is None else backends
        vars(self).update(model=getattr(model, "network", model), config=with_fallback(config), name=str(name))

    @property
    def network(self) -> Network:
        """Its model, loaded."""
        return as_network(self.model)

    @property
    def is_dump(self) -> bool:
        """Whether it was run elsewhere, and cannot be run again."""
        return isinstance(self.model, Dump)


def with_fallback(backends: ConfigLike) -> Config:
    return Config(dict.fromkeys([backends, "CpuRef"])) if isinstance(backends, str) else as_config(backends)


def default_candidates(reference: Config, runtime: Runtime) -> tuple[list[str], dict[str, str]]:
    """The available backends, and why each of the others is not."""
    others = {
        key: info
        for key, info in runtime.device_spec.backends.items()
        if key != reference.backends[0] and key.partition("@")[0] not in ONLY_BY_NAME
    }
    left_out = {key: info.description for key, info in others.items() if not info.available}
    return [key for key in others if key not in left_out], left_out


def named_candidates(given: Any, network: Network, runtime: Runtime) -> dict[str, Candidate]:
    """From one candidate, a list, or a dict that names them. Each then has a Network or a Dump."""
    given = [given] if _is_single(given) else given
    specs = list(given.values() if isinstance(given, Mapping) else given)
    spelt = [_spelt(spec, runtime.registrations) for spec in specs]
    bound = [one if one.is_dump else Candidate(_loaded(one.model, network), one.config, name=one.name) for one in spelt]
    if not bound:
        raise InputError("There is no candidate to compare. `nnkit backends` lists the backends.")
    names = map(str, given) if isinstance(given, Mapping) else _distinct_names(bound, network)
    return dict(zip(names, bound, strict=True))


def first_model(given: Any) -> Callable[[], Network]:
    """What loads the first candidate's model, for a reference that has no layers of its own to run elsewhere."""
    specs = [given] if _is_single(given) else given.values() if isinstance(given, Mapping) else given
    models: list[Any] = [None if spec is None else _spelt(spec, ()).model for spec in specs]
    if not models or any(model is None or isinstance(model, Dump) for model in models):
        raise InputError(
            'A PyTorch module is compared with its exports, such as "model.onnx" or ("model.tflite", "LiteRT")'
        )
    return lambda: as_network(models[0])


def _is_single(given: object) -> bool:
    if isinstance(given, Mapping):
        return any(isinstance(value, np.ndarray | bytes) for value in given.values())
    return isinstance(given, str | bytes) or _is_placed_model(given) or not isinstance(given, Iterable)


def _is_model(spec: object) -> bool:
    """A file that is not named like a dump is taken for one, so that loading says what else it is."""
    if not isinstance(spec, str | os.PathLike):
        return isinstance(spec, Network | bytes) or hasattr(type(spec), "network") or hasattr(spec, "network")
    name = os.fspath(spec).lower()
    return name.endswith(MODEL_SUFFIXES) or ("." in name and not name.endswith(SUFFIXES) and expanded(spec).is_file())


def _is_placed_model(spec: object) -> bool:
    return isinstance(spec, tuple) and [*map(_is_model, spec)] == [True, False]


def _spelt(spec: Any, backend_ids: Container[str]) -> Candidate:
    if isinstance(spec, Candidate):
        is_id = isinstance(spec.model, str) and spec.model in backend_ids
        return Candidate(None, spec.model, name=spec.name) if is_id else spec
    if _is_placed_model(spec):
        return Candidate(*spec)
    if isinstance(spec, str) and (not spec or spec in backend_ids):
        return Candidate(None, spec)
    if _is_model(spec) or isinstance(spec, Dump):
        return Candidate(spec)
    is_path = isinstance(spec, str) and (spec.lower().endswith(SUFFIXES) or "/" in spec or expanded(spec).is_dir())
    if is_path or isinstance(spec, Mapping | os.PathLike):
        return Candidate(Dump(spec))
    if isinstance(spec, str | Config | list | tuple):
        return Candidate(None, spec)
    raise InputError(f"A candidate is a backend id, a Config, a model or a dump, not {type(spec).__name__}")


def _loaded(model: Any, reference: Network) -> Network:
    """A file takes the reference's shapes, by name or else by position. The reference's own file is the reference."""
    if model is None or isinstance(model, Network):
        return model or reference
    network = None
    with suppress(NnkitError):
        network = load(model)
    names = list(network.inputs) if network else declared_inputs(model)
    is_renamed = len(names) == len(reference.inputs) and reference.inputs.keys().isdisjoint(names)
    wanted = dict(zip(names if is_renamed else reference.inputs, reference.inputs.values(), strict=True))
    if network is None or sorted(one.size for one in network.inputs.values()) != sorted(
        one.size for one in wanted.values()
    ):
        with suppress(NnkitError):
            network = load(
                model, shapes={name: info.shape for name, info in wanted.items() if name in names or not names}
            )
    network = network or load(model)  # which says why it cannot
    is_same = network.source_file and reference.source_file and network.origin == reference.origin
    return reference if is_same and network.inputs == reference.inputs else network


def _distinct_names(candidates: list[Candidate], network: Network) -> list[str]:
    """Candidates of one name are told apart by their options or, failing that, by a number."""
    plain = [candidate.name or _plain_name(candidate, network) for candidate in candidates]
    names: list[str] = []
    seen: Counter[str] = Counter()
    for name, candidate in zip(plain, candidates, strict=True):
        groups = candidate.config.options if plain.count(name) > 1 else ()
        options = ", ".join(f"{key}={value}" for group in groups for key, value in group)
        seen[name := f"{name} ({options})" if options else name] += 1
        names.append(f"{name} #{seen[name]}" if seen[name] > 1 else name)
    return names


def _plain_name(candidate: Candidate, network: Network) -> str:
    model, backend = candidate.model, candidate.config.backends[0]
    if candidate.is_dump:
        return "dump" if isinstance(model.source, Mapping) else expanded(model.source).absolute().stem
    return backend if model is network else model.name if backend == "CpuRef" else f"{model.name} on {backend}"
