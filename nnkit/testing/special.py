"""Templates for the operators on sequences, spectra and detections."""

from collections.abc import Iterator

import numpy as np

from nnkit import ops
from nnkit.testing.cases import FLOAT, Data, Given, Template

STEPS, BATCH, FEATURES, UNITS = 4, 2, 3, 5


def templates() -> Iterator[Template]:
    yield _sequence_lstm("four gates", ("input", "forget", "cell", "output"), cell_clip=10)
    yield _sequence_lstm("no input gate", ("forget", "cell", "output"), cell_clip=0.5)
    for operator in (ops.Rnn(), ops.Gru(), ops.Lstm()):
        yield _recurrence("whole sequences", operator, [STEPS, STEPS])
    for operator in (ops.Rnn(reverse=True), ops.Gru(reverse=True, linear_before_reset=True), ops.Lstm(reverse=True)):
        yield _recurrence("reversed, one sequence short", operator, [STEPS, 2])

    yield Template("rows of 16", ops.Rfft2d(length=(1, 16)), [Data((3, 1, 16))], FLOAT)
    yield Template("cut and padded", ops.Rfft2d(length=(4, 8)), [Data((2, 5, 6))], FLOAT)

    # No two scores are equal, since the order of a tie is anyone's choice.
    scores = Given((np.arange(60, dtype=np.float32) * 37 % 61 / 61).reshape(1, 20, 3))
    for note, is_regular in (("fast suppression", False), ("suppression by class", True)):
        detect = ops.DetectionPostProcess(
            max_detections=4, num_classes=2, nms_score_threshold=0.1, nms_iou_threshold=0.5, use_regular_nms=is_regular
        )
        yield Template(note, detect, [Data((1, 20, 4)), scores, Data((20, 4), 0.1, 0.9, constant=True)], FLOAT)


def _parameter(*shape: int) -> Data:
    return Data(shape, -0.5, 0.5, constant=True)


def _state() -> Data:
    return Data((BATCH, UNITS), -1, 1)


def _sequence_lstm(note: str, gates: tuple[str, ...], cell_clip: float) -> Template:
    shapes = {"input_to_{}": (UNITS, FEATURES), "recurrent_to_{}": (UNITS, UNITS), "{}_bias": (UNITS,)}
    parameters = {name.format(gate): _parameter(*shape) for name, shape in shapes.items() for gate in gates}
    operator = ops.UnidirectionalSequenceLstm(parameters=tuple(parameters), cell_clip=cell_clip)
    return Template(note, operator, [Data((BATCH, STEPS, FEATURES)), _state(), _state(), *parameters.values()], FLOAT)


def _recurrence(note: str, operator: ops.Rnn | ops.Gru | ops.Lstm, lengths: list[int]) -> Template:
    width = operator.gate_count * UNITS
    constants = (_parameter(width, UNITS), _parameter(width), Given(np.array(lengths, np.int32), constant=True))
    states = (_state() for _ in range(operator.state_count))
    return Template(note, operator, [Data((STEPS, BATCH, width)), *constants, *states], FLOAT)
