"""Dense layers on floats with quantized weights, which stay 4 or 8 bits wide on the device."""

from functools import partial

import numpy as np

from nnkit import dtypes, ops
from nnkit.backends.gpu_acc.device import Device
from nnkit.backends.gpu_acc.families.epilogue import EPILOGUE_FILES, Fused
from nnkit.backends.gpu_acc.families.shapes import gpu_group, lanes_for, vector_defines
from nnkit.backends.gpu_acc.kernel import Kernel, Schedule, make_kernel
from nnkit.backends.gpu_acc.task import Task
from nnkit.graph import Layer
from nnkit.tensor import Tensor, ceil_div, round_up

WORD = 8  # weights in 32 bits, at most
CPU_TILES, GPU_TILES = ((8, 1), (4, 2), (1, 4)), ((4, 1), (2, 1), (1, 1))  # (rows, vectors)


def takes(layer: Layer) -> bool:
    operator = layer.attributes
    if not (isinstance(operator, ops.FullyConnected) and operator.weight_only):
        return False
    (x, weights, *bias), (y,) = layer.inputs, layer.outputs
    if not (weights.quantization and weights.is_integer and weights.bits <= 8):
        return False
    is_whole = _block_size(weights) % WORD == 0 and weights.shape[1] % _block_size(weights) == 0
    are_constant = all(tensor.is_constant for tensor in (weights, *bias))
    return is_whole and are_constant and all(tensor.dtype == np.float32 for tensor in (x, *bias, y))


def task(fused: Fused, device: Device) -> Task:
    rows, lanes = fused.output.size // fused.channels, lanes_for(fused.channels, device)
    group = (1, 1, 1) if device.is_cpu else gpu_group(device, ceil_div(fused.channels, lanes))
    tiles = [tile for tile in (CPU_TILES if device.is_cpu else GPU_TILES) if tile[0] < 2 * rows]
    default, *others = (Schedule(lanes, *tile, work_group=group, specialized=not device.is_cpu) for tile in tiles)
    return Task(fused.layers, partial(_kernel, fused, device), default, lambda _: others)


def _block_size(weights: Tensor) -> int:
    return min((weights.quantization and weights.quantization.block_size) or weights.shape[1], weights.shape[1])


def _kernel(fused: Fused, device: Device, schedule: Schedule) -> Kernel:
    weights, rows = fused.core.inputs[1], fused.output.size // fused.channels
    width, blocks = schedule.vectors * schedule.lanes, weights.shape[1] // _block_size(weights)
    values = dtypes.widened(np.asarray(weights.value))
    least = int(values.min())
    bits = 4 if int(values.max()) - least < 16 else 8
    stored = (values - values.min()).view(np.uint8)
    words = np.ascontiguousarray(stored[:, ::2] | stored[:, 1::2] << 4 if bits == 4 else stored).view(np.int32)

    def in_order_of_reading(array: np.ndarray) -> np.ndarray:
        """From [channel, depth] to [item, depth, vector, lane]."""
        padded = np.pad(array, ((0, -len(array) % width), (0, 0)))
        return padded.reshape(-1, schedule.vectors, schedule.lanes, array.shape[1]).transpose(0, 3, 1, 2)

    def by_block(parameter: np.ndarray) -> np.ndarray:
        return in_order_of_reading(np.broadcast_to(np.reshape(parameter, (-1, blocks)), (fused.channels, blocks)))

    scales = np.stack([by_block(weights.scale), by_block(weights.zero_point) - least], axis=3).astype(np.float32)
    epilogue = fused.epilogue(schedule.lanes, round_up(fused.channels, width), None)
    sizes = {"ROW_COUNT": rows, "OUT_CHANNELS": fused.channels, "BLOCKS": blocks, "WORDS": words.shape[1] // blocks}
    return make_kernel(
        [*EPILOGUE_FILES, "narrow"],
        device,
        schedule,
        defines={**vector_defines(fused.output, fused.channels, device, schedule), **epilogue.defines, "BITS": bits},
        sizes={**sizes, **epilogue.sizes},
        items=(ceil_div(fused.channels, width), ceil_div(rows, schedule.rows)),
        arguments=(fused.x, in_order_of_reading(words), scales, *epilogue.arguments),
    )
