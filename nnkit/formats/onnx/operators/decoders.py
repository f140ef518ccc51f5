"""The blocks that ONNX Runtime's tools make of a language model's decoder, taken apart again."""

import math
from typing import Any

import numpy as np

from nnkit import dtypes, ops
from nnkit.errors import ModelError
from nnkit.formats.onnx.node import Node, Operand, refuse
from nnkit.formats.onnx.operators.fused import plus
from nnkit.formats.onnx.operators.normalization import rms_normalization
from nnkit.formats.onnx.operators.registry import converts
from nnkit.formats.onnx.operators.shaping import concat, cut
from nnkit.ops.base import require
from nnkit.tensor import Tensor

HEADS_FIRST = (0, 2, 1, 3)  # between [batch, length, heads, width] and [batch, heads, length, width]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    """Files name its second and third outputs, the statistics, though only training reads them."""
    total = plus(node, node.add(x, skip), bias)
    return rms_normalization(node, total, scale, epsilon=epsilon), None, None, total


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    node: Node,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    refuse(is_packed_batching or scale != 1, "packed batches or a scale in a rotary embedding")
    width = x.shape[-1] // num_heads if num_heads and rotary_embedding_dim else 2 * cosines.shape[1]
    heads = x if x.rank == 4 else _by_head(node, x, x.shape[-1] // width)
    if positions.size == 1:  # where the sequence starts
        positions = node.add(node.reshape(positions, (1, 1)), _counting(node, heads.shape[2], positions.dtype))
    tables = (_with_rows_of(node, table, rotary_embedding_dim // 2 or table.shape[1]) for table in (cosines, sines))
    rotated = _rotated(node, heads, _angles(node, positions, *tables), interleaved)
    return rotated if x.rank == 4 else node.reshape(node.transpose(rotated, HEADS_FIRST), x.shape)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """The cache either grows by the new tokens, or is long enough already and takes them after its real entries."""
    refuse(any(others) or node.wants(3), "a quantized cache, normalized heads, padded chunks or scores as an output")
    unknown = [name for name, set_to in options.items() if set_to not in (0, "NONE") and not name.endswith("epsilon")]
    refuse(unknown or not causal, f"attention with {', '.join(unknown) or 'causal=0'}")
    require(kv_num_heads > 0 and num_heads % kv_num_heads == 0, f"{kv_num_heads} heads cannot serve {num_heads}")
    if key and value:
        queries, keys, values = map(_by_head, [node] * 3, (query, key, value), (num_heads, kv_num_heads, kv_num_heads))
    else:
        packed = _by_head(node, query, num_heads + 2 * kv_num_heads)
        queries, keys, values = node.apply(ops.Splitter(axis=1, sizes=(num_heads, kv_num_heads, kv_num_heads)), packed)
    batch, _, length, width = queries.shape
    total = node.number(total_length, "total length")
    places = _counting(node, max(total, past_key.shape[2] if past_key else 0))
    ends = node.add(node.reshape(node.cast(last_positions, np.int32), (batch, 1)), 1)
    # A first prompt may be padded at its end. After it, the new tokens are the last real ones.
    starts = node.constant(np.zeros((batch, 1), np.int32)) if length == total else node.subtract(ends, length)
    positions = node.add(starts, _counting(node, length))
    if do_rotary:
        if not (cosines and sines):
            raise ModelError("it rotates its heads, but lacks the cosines or the sines")
        if position_ids and length == total:  # of a first prompt's, only the first is read
            first = cut(node, node.reshape(position_ids, (1, -1)), {1: slice(1)})
            position_ids = node.add(first, _counting(node, length, first.dtype))
        angles = _angles(node, position_ids or positions, cosines, sines)
        queries, keys = (_rotated(node, heads, angles, rotary_interleaved) for heads in (queries, keys))
    keys, values = _appended(node, (past_key, past_value), (keys, values), starts, places)

    grouped = node.reshape(queries, (batch, kv_num_heads, -1, width))
    scores = node.reshape(node.apply(ops.BatchMatMul(transpose_b=True), grouped, keys), (batch, num_heads, length, -1))
    scores = node.multiply(scores, scale or 1 / math.sqrt(width))
    if softcap:
        scores = node.multiply(node.apply(ops.Activation(function="tanh"), node.divide(scores, softcap)), softcap)
    if score_bias:
        spare = ((0, 0),) * 3 + ((0, len(places) - score_bias.shape[3]),)
        scores = node.add(scores, node.apply(ops.Pad(padding=spare), score_bias))
    is_visible = _visible(node, places, node.reshape(positions, (batch, 1, length, 1)), ends, local_window_size)
    scores = node.apply(ops.Select(), is_visible, scores, dtypes.bounds(scores.dtype).min)
    if smooth_softmax == 1 and not sinks:
        sinks = node.constant(np.zeros(num_heads, scores.dtype))
    weights = _softmax(node, scores, sinks)
    if local_window_size >= 0:  # a row may then see nothing, and ONNX Runtime gives it zeros
        weights = node.apply(ops.Select(), is_visible, weights, 0)
    weights = node.reshape(weights, (batch, kv_num_heads, -1, len(places)))
    mixed = node.reshape(node.apply(ops.BatchMatMul(), weights, values), (batch, num_heads, length, -1))
    return node.reshape(node.transpose(mixed, HEADS_FIRST), (batch, length, -1)), keys, values


def _counting(node: Node, count: int, dtype: Any = np.int32) -> np.ndarray:
    node.reserve(count, dtype)
    return np.arange(count, dtype=dtype)


def _less(node: Node, a: Operand, b: Operand) -> Tensor:
    return node.apply(ops.Comparison(function="less"), a, b)


def _by_head(node: Node, x: Tensor, heads: int) -> Tensor:
    return node.transpose(node.reshape(x, (*x.shape[:2], heads, -1)), HEADS_FIRST)


def _with_rows_of(node: Node, table: Tensor, width: int) -> Tensor:
    """ONNX Runtime, which defines the operator, takes a wider table too, and steps through it by this width."""
    rows = table.shape[0]
    if table.shape[1] == width:
        return table
    return node.reshape(cut(node, node.reshape(table, (table.size,)), {0: slice(rows * width)}), (rows, width))


def _angles(node: Node, positions: Tensor, *tables: Tensor) -> list[Tensor]:
    rows = node.reshape(positions, (positions.shape[0], 1, positions.shape[1]))
    return [node.apply(ops.Gather(from_end=False), table, rows) for table in tables]


def _rotated(node: Node, x: Tensor, angles: list[Tensor], interleaved: int) -> Tensor:
    """Turns pairs of values, which are neighbours or lie half of the turned part apart."""
    cosines, sines = angles
    half = cosines.shape[-1]
    halves = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    first, second = (cut(node, x, {3: part}) for part in halves)
    parts = [
        node.subtract(node.multiply(first, cosines), node.multiply(second, sines)),
        node.add(node.multiply(second, cosines), node.multiply(first, sines)),
    ]
    if interleaved:
        parts = [node.reshape(node.apply(ops.Stack(axis=4), *parts), (*x.shape[:3], 2 * half))]
    if 2 * half < x.shape[3]:
        parts.append(cut(node, x, {3: slice(2 * half, None)}))
    return concat(node, *parts, axis=3) if len(parts) > 1 else parts[0]


def _appended(
    node: Node, caches: tuple[Tensor | None, ...], news: tuple[Tensor, ...], starts: Tensor, places: np.ndarray
) -> list[Tensor]:
    """Each cache's entries before `starts`, then the new ones, then zeros."""
    held, length = caches[0].shape[2] if caches[0] else 0, news[0].shape[2]
    if starts.is_constant and length == len(places):
        return list(news)
    ages = node.subtract(places, starts)
    later = node.add(node.apply(ops.Minimum(), ages, length), held)
    sources = node.apply(ops.Select(), _less(node, ages, 0), places, later)
    appended = []
    for cache, new in zip(caches, news, strict=True):
        zeros = node.constant(np.zeros((*new.shape[:2], 1, new.shape[3]), new.dtype))
        entries = concat(node, *filter(None, (cache, new, zeros)), axis=2)
        appended.append(node.apply(ops.Gather(axis=2, batch_dims=1, from_end=False), entries, sources))
    return appended


def _visible(node: Node, places: np.ndarray, positions: Tensor, ends: Tensor, window: int) -> Tensor:
    after = node.apply(ops.Minimum(), node.add(positions, 1), node.reshape(ends, (-1, 1, 1, 1)))
    is_past = _less(node, places, after)
    if window < 0:
        return is_past
    return node.apply(ops.LogicalBinary(function="and"), is_past, _less(node, node.subtract(positions, window), places))


def _softmax(node: Node, scores: Tensor, sinks: Tensor | None) -> Tensor:
    """A head's sink is one more score, which takes its share and is then dropped."""
    if not sinks:
        return node.apply(ops.Softmax(), scores)
    extra = node.apply(ops.BroadcastTo(shape=(*scores.shape[:3], 1)), node.reshape(sinks, (-1, 1, 1)))
    return cut(node, node.apply(ops.Softmax(), concat(node, scores, extra, axis=3)), {3: slice(-1)})
