"""`nk.quantize`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from nnkit.data.arrays import bind_inputs
from nnkit.data.dataset import Dataset, readable
from nnkit.errors import InputError, warn
from nnkit.formats.loading import NetworkLike, as_network
from nnkit.graph import Layer, Network
from nnkit.passes.activations import with_whole_activations
from nnkit.passes.dequantizing import is_rounded
from nnkit.passes.fusion import fuse
from nnkit.passes.half_precision import reduce_to_float16
from nnkit.passes.interleaving import with_whole_transposes
from nnkit.passes.narrow_weights import with_wide_weights
from nnkit.progress import Progress, overall, reporting
from nnkit.quantization.calibration import Calibration, calibrate, stored_inputs
from nnkit.quantization.checking import loss_of_answers, reading_of
from nnkit.quantization.fitting import Fitting
from nnkit.quantization.fragile import fragile_parts
from nnkit.quantization.integer_forms import in_integer_forms
from nnkit.quantization.precision import FLOAT, HALF, THE_REST, Choice, Plan, layers_called, plan_for
from nnkit.quantization.quantizer import Quantizer, Style, has_integer_form, has_weights, keeps_scale
from nnkit.tasks.reading import TaskLike
from nnkit.tensor import Arrays

METHODS = ("fitted", "plain")
STAGES = (("Measuring ranges", 7), ("Choosing ranges", 1), ("Fitting weights", 16), ("Checking the answers", 2))


def quantize(
    network: NetworkLike,
    samples: Iterable[Any],
    *,
    activations: Choice = "int8",
    weights: Choice = "int8",
    block_size: int | None = 32,
    keep_float: Iterable[str] = (),
    method: Literal["fitted", "plain"] = "fitted",
    per_channel_dense: bool = True,
    task: TaskLike = None,
    progress: Progress | None = None,
) -> Network:
    """The quantized form of a float network, fused as by `optimize`, and fitted to a `Dataset` or other `samples`.

    `activations` are "int8", "int16", "dynamic", "float16" or "float", and `weights` are "int8", "int4", "float16" or
    "float". Either may be a dict by layer or operator, with "*" for the rest. With "float" data, a dense layer's int4
    weights have a scale for each `block_size` of them. Without `per_channel_dense`, a dense layer's weights have one
    scale, as older runtimes need. The layers in `keep_float`, and those that rounding would break, stay in float: the
    result's `kept_float` says why. It warns if the answers are lost, as read by the `task` of `evaluate`.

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
    asked = {layer.name for name in kept for layer in layers_called(network, name)}
    named = (name for choice in (activations, weights) if isinstance(choice, Mapping) for name in choice)
    chosen = {layer.name for name in named if name != THE_REST for layer in layers_called(network, name)}
    fused = fuse(with_whole_transposes(with_whole_activations(network, asked | chosen), asked | chosen), apart=asked)
    plan = plan_for(network, fused, activations, weights, kept)
    fused, plan = in_integer_forms(_with_real_weights(fused, plan), plan)
    if not any(_can_narrow(layer, plan) for layer in fused.layers):
        raise InputError(f"The network {network.name!r} has no float layer to quantize")
    is_fitted = method == "fitted"
    with reporting(progress) as outer:
        active = overall(outer, STAGES if is_fitted else (STAGES[0], STAGES[-1]))
        calibration = calibrate(fused, _bound(network, samples, active), active, _clips(plan, is_fitted))
        reading = reading_of(calibration, task)
        quantized = _quantized(calibration, plan, Style(block_size, bool(per_channel_dense), is_fitted), is_fitted)
        if loss := loss_of_answers(calibration, quantized, reading, active):
            warn(loss)
        active.report(STAGES[-1][0], 1, 1)
    return quantized


def _can_narrow(layer: Layer, plan: Plan) -> bool:
    if plan[layer.name] == HALF:
        return layer.outputs[0].dtype == np.float32
    return has_integer_form(layer) and plan[layer.name] != FLOAT


def _with_real_weights(network: Network, plan: Plan) -> Network:
    """Weights that are narrow already are rounded anew where the data becomes integer."""
    layers = tuple(with_wide_weights(one) if plan[one.name].is_integer else one for one in network.layers)
    return network if layers == network.layers else replace(network, layers=layers)


def _clips(plan: Plan, is_fitted: bool) -> bool:
    return is_fitted and any(precision.activations == "int8" for precision in plan.values())


def _quantized(calibration: Calibration, asked: Plan, style: Style, is_fitted: bool) -> Network:
    network = calibration.network
    fragile, fragile_inputs = fragile_parts(calibration, asked)
    plan = {**asked, **dict.fromkeys(fragile, FLOAT)}
    clips = _clips(plan, is_fitted)
    ranges = {"int8": calibration.ranges if clips else calibration.extremes, "int16": calibration.extremes}
    quantizer = Quantizer(network, plan, ranges, replace(style, float_ends=style.float_ends | fragile_inputs))
    quantized = quantizer.quantized()
    if twins := {one.name: one for one in quantizer.chosen if is_fitted and plan[one.name].weights != "float16"}:
        samples = [(sample, stored_inputs(quantized, network, sample)) for sample in calibration.samples]
        quantized = Fitting(network, quantized, twins, rounded=twins).fitted(samples, calibration.progress)
    if HALF in plan.values():
        quantized = reduce_to_float16(quantized, {one.name for one in quantized.layers if plan.get(one.name) != HALF})
    reasons = tuple(_why_float(quantized, asked, fragile))
    return replace(quantized, metadata=replace(quantized.metadata, kept_float=reasons))


def _why_float(quantized: Network, asked: Plan, fragile: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Where data is to stay in float anyway, only layers with weights count."""
    for layer in quantized.layers:
        tensors, precision = (*layer.inputs, *layer.outputs), asked.get(layer.name)
        if not precision or any(map(is_rounded, tensors)) or not any(tensor.is_float for tensor in tensors):
            continue
        if precision == FLOAT:
            yield layer.name, "it was asked for"
        elif precision.is_integer or precision == HALF or has_weights(layer):
            lacking = f"it has no {'float16' if precision == HALF else 'integer'} form"
            usual = "it only moves values that are float" if keeps_scale(layer) and precision != HALF else lacking
            yield layer.name, fragile.get(layer.name, usual)


def _bound(network: Network, samples: Iterable[Any], progress: Progress) -> Iterator[Arrays]:
    is_one_sample = isinstance(samples, Mapping) or (
        isinstance(samples, np.ndarray) and [samples.shape] == [tensor.shape for tensor in network.input_tensors]
    )
    given = [samples] if is_one_sample else samples
    for done, sample in enumerate(readable(network, given)):
        progress.report("Measuring ranges", done, len(given) if isinstance(given, Sized) else 0)
        yield {name: x.copy() for name, x in bind_inputs(network, sample).items()}  # a generator may refill its buffer
