"""Fitting a network's biases and weights so that, as it really runs, it follows a reference."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from nnkit import dtypes, ops
from nnkit.graph import Layer, Network
from nnkit.graph.footprint import peak_bytes
from nnkit.ops.convolution import SlidingSum
from nnkit.ops.fused import output_bounds
from nnkit.ops.weighted import WeightedSum
from nnkit.passes.pairs import Pairs
from nnkit.passes.rewriting import names_in
from nnkit.progress import Progress
from nnkit.quantization.quantizer import has_weights, real_values
from nnkit.quantization.sweep import Batch, Run, Sweep
from nnkit.quantization.weights import bias_info
from nnkit.tensor import Arrays, Shape, Tensor, TensorInfo

MOST_BYTES = 2**29  # of tensors held at once. Fewer samples are fitted to if all would take more.
MOST_PATCH_VALUES, MOST_PATCHES = 2**23, 2**13
OUTLIER = 25  # times the median sample's squared error. Such a sample was clipped, and would outweigh the rest.
DOUBT = 2  # a mean over n places is trusted by n / (n + DOUBT), or a few samples' noise would become a bias

Device = Callable[[Layer], AbstractContextManager[Run]]  # makes one layer ready to run

DAMPING = 0.01  # of each input's energy: how firmly weights are held to their values, even with endless data
LEAST_ENERGY = 0.1  # of the mean: an input that is quiet in these samples may not be so in others
MOST_COLUMNS = 1024  # solved together; the cost grows with their cube
COLUMNS_AT_ONCE = 64  # whose errors are passed on in one product


class Fitting:
    """Goes through a network's layers in order, so that each makes up for what those before it have left.

    `twins` gives, by name, the layer of the reference that each one to be fitted stands for. The layers named in
    `rounded` have their weights rounded anew. Without a `device`, layers run by their definitions. No shape, type or
    scale changes.
    """

    def __init__(
        self,
        reference: Network,
        network: Network,
        twins: Mapping[str, Layer],
        *,
        rounded: Collection[str] = (),
        device: Device | None = None,
    ) -> None:
        self._reference, self._network, self._rounded, self._device = reference, network, rounded, device
        self._twins = {layer: twins[layer.name] for layer in network.layers if _can_fit(layer, twins.get(layer.name))}
        self._names = names_in(network)
        self._shared = _shared_constants(reference) | _shared_constants(network)

    def fitted(self, samples: Sequence[tuple[Arrays, Arrays]], progress: Progress) -> Network:
        """A sample is the reference's inputs and the network's."""
        size = peak_bytes(self._reference) + peak_bytes(self._network)
        samples = samples[:: math.ceil(len(samples) / max(MOST_BYTES // max(size, 1), 1))]
        wanted = (twin.inputs[0].name for twin in self._twins.values())
        theirs = Sweep(self._reference, [pair[0] for pair in samples], wanted)
        ours, layers = Sweep(self._network, [pair[1] for pair in samples]), list(self._network.layers)
        last = max((index for index, layer in enumerate(layers) if layer in self._twins), default=-1)
        for index in progress.track("Fitting weights" if self._rounded else "Fitting biases", range(last + 1)):
            layer = layers[index]
            if twin := self._twins.get(layer):
                layer = layers[index] = self._fitted(layer, twin, ours[layer.inputs[0]], theirs.take(twin.inputs[0]))
            if index < last:
                with self._device(layer) if self._device else nullcontext(layer.reference) as run:
                    ours.advance(layer, run)
        return replace(self._network, layers=tuple(layers))

    def _fitted(self, layer: Layer, twin: Layer, stored: Batch, ideal_stored: Batch) -> Layer:
        operator, (x, weights, *bias), (ideal_x, ideal_weights, *ideal_bias) = (
            layer.attributes,
            layer.inputs,
            twin.inputs,
        )
        assert isinstance(operator, WeightedSum)
        chosen = _typical(lambda i: x.dequantize(stored[i]) - ideal_x.dequantize(ideal_stored[i]), len(stored))
        if not chosen:
            return layer
        stored, ideal_stored = ([batch[index] for index in chosen] for batch in (stored, ideal_stored))
        has_bias = bool(bias) or isinstance(operator, SlidingSum)  # a file holds one for every convolution anyway
        can_round = weights.quantization and ideal_weights.is_float and layer.op != "TransposeConvolution2d"
        is_tied = weights.name in self._shared or ideal_weights.name in self._shared  # a file holds those only once
        if layer.name in self._rounded and can_round and not is_tied:
            data = _some_patches(layer, operator, stored)
            if has_bias:  # which takes up the mean error
                data -= data.mean(axis=1, keepdims=True)
            values = compensated_weights(operator, real_values(ideal_weights), weights, data)
            if weights.dtype == np.int8:
                pairs = Pairs.of(operator, x.shape, weights.shape)
                values = values if pairs.can_saturate(weights) else pairs.trimmed(values)
            weights = replace(weights, value=values)
        if not has_bias:
            return replace(layer, inputs=(x, weights))
        # The sums are linear, so their mean is the sum of the mean.
        sums = operator.accumulate(_mean(ideal_x, ideal_stored), real_values(ideal_weights).astype(np.float64))
        sums -= operator.accumulate(_mean(x, stored), real_values(weights).astype(np.float64))
        shortfalls = sums.reshape(-1, sums.shape[-1])
        places = len(shortfalls) * len(chosen)
        wanted = shortfalls.mean(axis=0) * places / (places + DOUBT) + sum(map(real_values, ideal_bias))
        has_own = bias and bias[0].name not in self._shared
        name = bias[0].name if has_own else self._names.claim(f"{layer.name}/bias")
        if self._device:
            trial = _with_bias(layer, weights, wanted, name)
            with self._device(trial) as run:
                wanted -= _own_error(trial, run, stored)
        return _with_bias(layer, weights, wanted, name)


def _can_fit(layer: Layer, twin: Layer | None) -> bool:
    if twin is None or twin.op != layer.op or not (has_weights(layer) and has_weights(twin)):
        return False
    is_alike = all(a.shape == b.shape and a.size for a, b in zip(layer.inputs[:2], twin.inputs[:2], strict=True))
    return is_alike and not any(x.is_constant or np.ndim(x.scale) for x in (layer.inputs[0], twin.inputs[0]))


def _shared_constants(network: Network) -> set[str]:
    uses = Counter(tensor.name for layer in network.layers for tensor in layer.inputs if tensor.is_constant)
    return {name for name, count in uses.items() if count > 1}


def _typical(error_of: Callable[[int], np.ndarray], count: int) -> list[int]:
    """The samples whose error is finite, and not far beyond that of the others."""
    with np.errstate(all="ignore"):
        energies = np.array([np.vdot(error, error) for error in map(error_of, range(count))], np.float64)
    usual = energies[np.isfinite(energies) & (energies > 0)]
    return np.flatnonzero(energies <= OUTLIER * (np.median(usual) if usual.size else 0)).tolist()


def _mean(tensor: Tensor, batch: Batch) -> np.ndarray:
    total = np.zeros(tensor.shape)
    for values in batch:
        total += values
    return (total / len(batch) - tensor.zero_point) * tensor.scale


def _some_patches(layer: Layer, operator: WeightedSum, batch: Batch) -> np.ndarray:
    (x, weights, *_), output = layer.inputs, layer.outputs[0]
    pixels, depth = output.size // output.shape[-1], weights.size // output.shape[-1]
    most = min(MOST_PATCHES, MOST_PATCH_VALUES / (depth * group_count(operator, x.shape)))
    each, random = min(pixels, math.ceil(most / len(batch))), np.random.default_rng(0)
    places = (random.choice(pixels, each, replace=False) for _ in batch)
    stored = (patches(operator, values, x.zero_point, weights.shape, next(places)) for values in batch)
    return np.concatenate([x.dequantize(part) for part in stored], axis=1)


def _with_bias(layer: Layer, weights: Tensor, real: np.ndarray, name: str) -> Layer:
    x, _, *given = layer.inputs
    dtype = given[0].dtype if given else x.dtype if x.is_float else np.dtype(np.int64 if x.bits > 8 else np.int32)
    if x.is_float:
        return replace(layer, inputs=(x, weights, Tensor.constant(name, real.astype(dtype))))
    info = bias_info(len(real), x, weights, dtype)
    steps = np.divide(real, info.scale, out=np.zeros_like(real), where=info.scale > 0)
    stored = np.rint(steps).clip(-(2.0 ** (info.bits - 2)), 2.0 ** (info.bits - 2))
    if given:  # a bias that is already near the accumulator's limit stays as it is
        stored = np.where(np.abs(stored) < 2.0 ** (info.bits - 2), stored, np.asarray(given[0].value))
    return replace(layer, inputs=(x, weights, Tensor.constant(name, stored.astype(dtype), info.quantization)))


def _own_error(layer: Layer, run: Run, inputs: Batch) -> np.ndarray:
    """Each channel's mean real error on a device, over the values that neither it nor the definition clips.

    An offset that the activation's floor has too came after it. That is left whole, for the next layer to take up.
    """
    output, activation = layer.outputs[0], vars(layer.attributes)["activation"]
    low, high = output_bounds(activation, output)
    total, count = np.zeros((2, output.shape[-1]))
    floors = []
    for x in inputs:
        pair = np.array([run(x)[0], layer.reference(x)[0]], np.float64).reshape(2, -1, output.shape[-1])
        is_free = ((low < pair) & (pair < high)).all(axis=0)
        total += np.subtract(pair[0], pair[1], out=np.zeros(is_free.shape), where=is_free).sum(axis=0)
        count += is_free.sum(axis=0)
        if activation and (on_floor := pair[0][pair[1] == low]).size:
            floors.append(np.nan_to_num(np.median(on_floor) - low, posinf=0, neginf=0))
    return (total - count * np.median(floors or 0)) / (count + DOUBT) * output.scale


def group_count(operator: WeightedSum, x: Shape) -> int:
    """How many runs of output channels read inputs of their own."""
    return x[-1] if isinstance(operator, ops.DepthwiseConvolution2d) else getattr(operator, "groups", 1)


def as_matrices(operator: WeightedSum, weights: np.ndarray, groups: int) -> np.ndarray:
    """[group, output channel, product]."""
    channels = np.moveaxis(weights, operator.channel_axis, 0)
    return channels.reshape(groups, len(channels) // groups, -1)


def from_matrices(operator: WeightedSum, matrices: np.ndarray, shape: Shape) -> np.ndarray:
    axis = operator.channel_axis
    return np.ascontiguousarray(np.moveaxis(matrices.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis))


def patches(operator: WeightedSum, x: np.ndarray, zero: float, weights: Shape, places: np.ndarray) -> np.ndarray:
    """[group, place, product]: what the weights multiply at these places, which count through the output's pixels."""
    if not isinstance(operator, SlidingSum):
        return x.reshape(1, -1, weights[1])[:, places]
    window, groups = operator.window(weights), group_count(operator, x.shape)
    views = replace(window, padding=((0, 0),) * len(window.kernel)).patches(window.pad(x, zero))
    taps = views[np.unravel_index(places, views.shape[:3])].reshape(len(places), -1, groups, x.shape[-1] // groups)
    return np.ascontiguousarray(taps.transpose(2, 0, 1, 3)).reshape(groups, len(places), -1)


def compensated_weights(operator: WeightedSum, real: np.ndarray, info: TensorInfo, data: np.ndarray) -> np.ndarray:
    """The stored weights whose sums over these patches stay closest to those of the real ones.

    They are rounded one after another, each passing its error to those not yet rounded, as in GPTQ (Frantar et al.).
    """
    assert info.quantization
    groups, rows, depth = data.shape
    weights, scales, zero_points = (
        as_matrices(operator, np.broadcast_to(part, real.shape), groups)
        for part in (real, *info.quantization.for_shape(real.shape))
    )
    limits = dtypes.bounds(info.dtype)
    least = limits.min if zero_points.any() else -limits.max  # some kernels count on symmetric weights
    scales, steps = np.where(scales > 0, scales, 1), np.empty(weights.shape)
    for columns in np.array_split(np.arange(depth), math.ceil(depth / MOST_COLUMNS)):
        run = np.s_[..., columns[0] : columns[-1] + 1]
        gram = (data[run].swapaxes(1, 2) @ data[run]).astype(np.float64)
        energies = np.einsum("gii->gi", gram)  # a view
        floor = LEAST_ENERGY * energies.mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny
        energies += (DAMPING + len(columns) / rows) * (energies + floor)
        bounds = least - zero_points[run], limits.max - zero_points[run]
        steps[run] = _rounded_in_turn(weights[run], scales[run], bounds, gram)
    return from_matrices(operator, steps + zero_points, real.shape).astype(info.dtype)


def _rounded_in_turn(
    weights: np.ndarray, scales: np.ndarray, bounds: tuple[np.ndarray, np.ndarray], gram: np.ndarray
) -> np.ndarray:
    """Steps from the zero point."""
    # With gram = U @ U.T for an upper triangle U, column j of U says how much of each earlier error weight j can undo.
    upper = np.linalg.cholesky(gram[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = np.ascontiguousarray((upper / np.einsum("gii->gi", upper)[:, None]).swapaxes(1, 2))
    weights, scales, low, high = (np.ascontiguousarray(part.swapaxes(1, 2)) for part in (weights, scales, *bounds))
    steps, errors = np.empty((2, *weights.shape))
    for start in range(0, len(gram[0]), COLUMNS_AT_ONCE):
        block = slice(start, start + COLUMNS_AT_ONCE)
        wanted = weights[:, block] + shares[:, block, :start] @ errors[:, :start]
        for column in range(start, start + wanted.shape[1]):
            value = wanted[:, column - start] + (shares[:, column, None, start:column] @ errors[:, start:column])[:, 0]
            steps[:, column] = np.rint(value / scales[:, column]).clip(low[:, column], high[:, column])
            errors[:, column] = weights[:, column] - steps[:, column] * scales[:, column]
    return steps.swapaxes(1, 2)
