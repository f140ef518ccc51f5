"""How a dump's tensors become the network's."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nnkit.candidates.pairing import transposition_of
from nnkit.comparison.dump_placing import place
from nnkit.data.array_files import read_stored
from nnkit.data.device_arrays import in_file_layout, in_other_layout, typed
from nnkit.data.device_names import match_names
from nnkit.data.dump import LAYOUTS, Dump
from nnkit.errors import NONSENSE, InputError, NnkitError, suggest, warn
from nnkit.files import read_file
from nnkit.graph import Layer, Network, run_reference
from nnkit.judging.measures import centre_of, identical, measure
from nnkit.tensor import Arrays, Tensor

BYTES = {np.dtype(np.int8), np.dtype(np.uint8)}
ALIKE = 20  # decibels of SQNR. A tensor that is read in the wrong layout has about none.


class DeviceTensors(NamedTuple):
    """As the network holds them, except that one of a wrong shape stays as it is."""

    arrays: Arrays
    notes: tuple[str, ...] = ()
    unplaced: tuple[str, ...] = ()  # those that neither a name nor their values gave a place


def has_channels_first(network: Network) -> bool:
    """Whether its file has, so that nnkit changed its layout."""
    return any(tensor.file_axes for tensor in network.activations)


def added_transposes(network: Network) -> list[Layer]:
    """Those that nnkit put there, to change the layout. No device knows of them."""
    named_so = (layer for layer in network.layers if re.search(r"/transpose(_\d+)?$", layer.name))
    return list(filter(transposition_of, named_so)) if has_channels_first(network) else []


def read_dump(network: Network, dump: Dump, inputs: Arrays | None) -> DeviceTensors:
    stored = _renamed(dump.source if isinstance(dump.source, Mapping) else read_stored(dump.source), dump.names)
    constants = {tensor.name for layer in network.layers for tensor in layer.inputs if tensor.is_constant}
    stored = {name: value for name, value in stored.items() if name in network.consumers or name not in constants}
    matches = match_names(stored, {tensor.name: tensor for tensor in network.activations})
    if network.producers.keys().isdisjoint(matches.values()) and (found := _by_values(network, stored, inputs)):
        return found
    given = _by_name(network, stored, matches, inputs or {})
    channels_first = has_channels_first(network)
    own = {t.name: a for t, array in given.items() if (a := in_file_layout(t, array)) is not None}
    other = {t.name: a for t, array in given.items() if (a := in_other_layout(t, array, channels_first)) is not None}
    misshapen = {tensor.name: array for tensor, array in given.items()}
    readings = [_filled(network, misshapen | first | second) for first, second in ((other, own), (own, other))]
    ambiguous = {name for name in own.keys() & other.keys() if not identical(own[name], other[name])}
    other_layout = LAYOUTS[not channels_first]
    if dump.layout or not ambiguous:
        return DeviceTensors(readings[dump.layout == other_layout])

    # Shapes that fit one layout alone tell best, and failing those, values that do.
    images = {tensor.name for tensor in given if tensor.rank > 3}
    fit_own, fit_other = images & own.keys(), images & other.keys()
    if by_values := fit_own == fit_other:
        fit_own, fit_other = (_explained(network, reading, inputs or {}) for reading in readings)
    for_own, for_other = fit_own - fit_other, fit_other - fit_own
    if len(for_other) <= len(for_own):
        return DeviceTensors(readings[0])
    if by_values and len(for_other) == 1:
        raise InputError(
            f"The dump's {min(for_other)!r} is right only if it is read as {other_layout}, which may be the device's "
            f"layout or a fault. Say which layout the device has, as in nk.Dump(..., layout={other_layout!r})."
        )
    return DeviceTensors(readings[1], (f"the dump is read as {other_layout}, which alone fits it",))


def _by_values(network: Network, stored: Mapping[str, Any], inputs: Arrays | None) -> DeviceTensors | None:
    """None unless some layer's tensor is found."""
    placed, unplaced = place(network, stored, inputs) if inputs is not None else ({}, [])
    if network.producers.keys().isdisjoint(placed):
        return None
    note = f"its names mean nothing to the network, so {len(placed)} of its {len(stored)} tensors go by their values"
    return DeviceTensors(_filled(network, placed), (note,), tuple(unplaced))


def _by_name(
    network: Network, stored: dict[str, Any], matches: Mapping[str, str], inputs: Arrays
) -> dict[Tensor, np.ndarray]:
    tensors = {tensor.name: tensor for tensor in network.activations}
    unknown = [name for name in stored if name not in matches]
    hint = f" It has no {unknown[0]!r}. {suggest(unknown[0], tensors)}".rstrip() if unknown else ""
    hint += " nk.Dump(..., names=) maps a dump's names to the network's." if unknown else ""
    if not any(name in network.producers for name in matches.values()):
        raise InputError(f"The dump has no tensor that a layer of {network.name} writes.{hint}")
    if unknown:
        warn(f"{len(unknown)} of the dump's tensors are ignored, since they are not the network's.{hint}")
    for given, name in matches.items():  # bytes of the other sign reach a runtime as they are
        if name in inputs and {getattr(stored[given], "dtype", None), tensors[name].dtype} == BYTES:
            stored[given] = stored[given].view(tensors[name].dtype)
    return {tensors[name]: typed(tensors[name], stored[given]) for given, name in matches.items()}


def _renamed(stored: Mapping[Any, Any], names: Mapping[str, str] | str | os.PathLike[str] | None) -> dict[str, Any]:
    """A file goes by its name with or without the suffix."""
    if isinstance(names, str | os.PathLike):
        with suppress(ValueError, RecursionError):
            names = json.loads(read_file(names))
    if not (names is None or isinstance(names, Mapping)):
        raise InputError("A dump's names are a dict or a JSON object, from the dump's names to the network's")
    remaining, renamed = {str(name): value for name, value in stored.items()}, {}
    for old, new in (names or {}).items():
        if (key := str(old) if str(old) in remaining else str(old).rpartition(".")[0]) not in remaining:
            raise InputError(
                f"names= maps from the dump's names, but it has no {old!r}. {suggest(str(old), remaining)}"
            )
        if new in renamed:
            raise InputError(f"names= maps two of the dump's tensors to {new!r}")
        renamed[str(new)] = remaining.pop(key)
    return remaining | renamed


def _filled(network: Network, arrays: Arrays) -> Arrays:
    """With the tensors from which nnkit's own transposes would have made the dumped ones."""
    filled = dict(arrays)
    for layer in added_transposes(network):
        before, after = layer.inputs[0], layer.outputs[0]
        if after.name in arrays and before.name in network.producers and before.name not in arrays:
            array, axes = arrays[after.name], np.argsort(transposition_of(layer) or ())
            filled[before.name] = np.ascontiguousarray(array.transpose(axes)) if array.shape == after.shape else array
    return filled


def _explained(network: Network, dumped: Arrays, inputs: Arrays) -> set[str]:
    """The dumped tensors that are roughly what their layers make of the tensors before them."""
    usable = {t.name: t for t in network.activations if t.name in dumped and dumped[t.name].shape == t.shape}
    values, explained = network.zero_state() | {name: dumped[name] for name in usable} | inputs, set()

    def take(expected: Arrays) -> None:
        for name, array in expected.items():
            if name not in usable:
                values[name] = array
            elif measure(dumped[name], array, centre_of(usable[name])).sqnr > ALIKE:
                explained.add(name)

    take(inputs)
    for layer in network.layers:
        if all(tensor.name in values for tensor in layer.variable_inputs):
            with suppress(NnkitError, *NONSENSE), np.errstate(all="ignore"):
                results = run_reference([layer], values)
                take({tensor.name: results[tensor.name] for tensor in layer.outputs})
    return explained - {layer.outputs[0].name for layer in added_transposes(network)}
