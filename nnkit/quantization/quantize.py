"""`nk.quantize`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from nnkit.data.arrays import bind_inputs
from nnkit.data.dataset import Dataset, readable
from nnkit.errors import InputError
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Network
from nnkit.passes.fusion import fuse
from nnkit.passes.narrow_weights import with_wide_weights
from nnkit.progress import Progress, reporting
from nnkit.quantization.calibration import Calibration, calibrate
from nnkit.quantization.fitting import Fitting
from nnkit.quantization.fragile import fragile_parts
from nnkit.quantization.precision import FLOAT, Choice, Plan, layers_called, plan_for
from nnkit.quantization.quantizer import Quantizer, Style, has_integer_form
from nnkit.tensor import Arrays

METHODS = ("fitted", "plain")


def quantize(
    network: NetworkLike,
    samples: Iterable[Any],
    *,
    activations: Choice = "int8",
    weights: Choice = "int8",
    block_size: int | None = 32,
    keep_float: Iterable[str] = (),
    method: Literal["fitted", "plain"] = "fitted",
    progress: Progress | None = None,
) -> Network:
    """The quantized form of a float network, fused as by `optimize`, and fitted to a `Dataset` or other `samples`.

    `activations` are "int8", "int16", "dynamic" or "float", and `weights` are "int8", "int4" or "float". Either may be
    a dict by layer or operator, with "*" for the rest. With "float" data, a dense layer's int4 weights have a scale
    for each `block_size` of them. The layers in `keep_float`, and those with no safe integer form, stay in float.

    The "plain" method takes each tensor's least and greatest value, and rounds every weight to the nearest.
    """
    network = as_network(network)
    samples = Dataset(samples) if isinstance(samples, str | os.PathLike) else samples
    for name, value in (("samples", samples), ("keep_float", keep_float)):
        if not isinstance(value, Iterable):
            raise InputError(f"{name} must be a list or another iterable, not {type(value).__name__}")
    if method not in METHODS:
        raise InputError(f"method can be {' or '.join(METHODS)}, but not {method!r}")
    if block_size is not None and not (isinstance(block_size, int) and block_size > 0 and block_size % 32 == 0):
        raise InputError(f"block_size must be a multiple of 32, or None for a scale per channel, not {block_size!r}")
    kept = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    fused = fuse(network, apart={layer.name for name in kept for layer in layers_called(network, name)})
    plan = plan_for(network, fused, activations, weights, kept)
    fused = _with_real_weights(fused, plan)
    is_fitted = method == "fitted"
    if not any(has_integer_form(layer) and plan[layer.name] != FLOAT for layer in fused.layers):
        raise InputError(f"The network {network.name!r} has no float layer to quantize")
    with reporting(progress) as active:
        calibration = calibrate(fused, _bound(network, samples, active), active)
        return _quantized(calibration, plan, Style(block_size, quantizes_tables=is_fitted), is_fitted)


def _with_real_weights(network: Network, plan: Plan) -> Network:
    """Weights that are narrow already are rounded anew where the data becomes integer."""
    layers = tuple(with_wide_weights(one) if plan[one.name].is_integer else one for one in network.layers)
    return network if layers == network.layers else replace(network, layers=layers)


def _quantized(calibration: Calibration, plan: Plan, style: Style, is_fitted: bool) -> Network:
    """Of the calibrated network, which is itself returned if the plan leaves nothing to quantize."""
    network = calibration.network
    fragile_layers, fragile_inputs = fragile_parts(network, calibration.extremes)
    plan = {**plan, **dict.fromkeys(fragile_layers, FLOAT)}
    clips = is_fitted and any(precision.activations == "int8" for precision in plan.values())
    ranges = {"int8": calibration.ranges if clips else calibration.extremes, "int16": calibration.extremes}
    quantizer = Quantizer(network, plan, ranges, replace(style, float_ends=style.float_ends | fragile_inputs))
    if not quantizer.chosen:
        return network
    quantized = quantizer.quantized()
    if not is_fitted:
        return quantized
    ends = list(zip(network.input_tensors, quantized.input_tensors, strict=True))
    samples = [
        (sample, {new.name: sample[old.name] if new == old else new.quantize(sample[old.name]) for old, new in ends})
        for sample in calibration.samples
    ]
    twins = {layer.name: layer for layer in quantizer.chosen}
    return Fitting(network, quantized, twins, rounded=twins).fitted(samples, calibration.progress)


def _bound(network: Network, samples: Iterable[Any], progress: Progress) -> Iterator[Arrays]:
    is_one_sample = isinstance(samples, Mapping) or (
        isinstance(samples, np.ndarray) and [samples.shape] == [tensor.shape for tensor in network.input_tensors]
    )
    given = [samples] if is_one_sample else samples
    for done, sample in enumerate(readable(network, given)):
        progress.report("Measuring ranges", done, len(given) if isinstance(given, Sized) else 0)
        yield bind_inputs(network, sample)
