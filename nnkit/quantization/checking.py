"""Whether a quantized network still gives the answers, and where they were lost if not."""

from collections.abc import Sequence

import numpy as np

from nnkit.display.text import count, listed, percent, short
from nnkit.graph import Network
from nnkit.judging.measures import measure
from nnkit.passes.activations import floor_of
from nnkit.passes.dequantizing import is_rounded
from nnkit.progress import Progress
from nnkit.quantization.calibration import Calibration, all_tensors, stored_inputs
from nnkit.tasks.reading import Reading, TaskLike
from nnkit.tasks.task import CHANGED, real_outputs
from nnkit.tensor import Arrays

# The agreement below which answers that changed are lost. A detector's is low even when it is healthy.
LEAST_AGREEMENT, LEAST_MAP = 0.9, 0.5
ENOUGH_UNCHANGED = 3  # samples in a row from the first, after which no more are run
MOST_NAMED = 3


def reading_of(calibration: Calibration, task: TaskLike) -> Reading:
    return Reading.of_run(calibration.network, calibration.runs[0].outputs, {}, task)


def loss_of_answers(calibration: Calibration, quantized: Network, reading: Reading, progress: Progress) -> str:
    """In words, if at least half of the checked samples have another answer, and the task's measure agrees."""
    network, verdicts = calibration.network, []
    spans = {t.name: float(np.max(t.scale)) * 2**t.bits for t in quantized.output_tensors if t.quantization}
    for sample, expected in progress.track("Checking the answers", calibration.runs):
        values = all_tensors(quantized, stored_inputs(quantized, network, sample))
        ours = reading.read_real(real_outputs(quantized.output_tensors, values))
        verdicts.append(reading.judge(ours, reading.read(expected), spans))
        if len(verdicts) == ENOUGH_UNCHANGED and all(verdict.worst.state != CHANGED for verdict in verdicts):
            return ""
    changed = sum(verdict.worst.state == CHANGED for verdict in verdicts)
    if 2 * changed < len(verdicts):
        return ""
    agreement, part, _ = reading.weakest([verdict.records for verdict in verdicts])
    if agreement >= (LEAST_MAP if part.metric == "mAP" else LEAST_AGREEMENT):
        return ""
    worst = max(range(len(verdicts)), key=lambda at: verdicts[at].worst.distance)
    layers = listed(map(short, _noisiest(network, quantized, calibration.runs[worst].inputs)))
    measured = "" if np.isnan(agreement) else f", and its agreement by {part.metric} is {percent(agreement)}"
    return (
        f"Quantizing loses the answers of {network.name}. They change on {changed} of the "
        f"{count(len(verdicts), 'sample')} checked{measured}. "
        f"Rounding costs the most in {layers}. nk.repair, with a target, widens the layers that need it."
    )


def _noisiest(network: Network, quantized: Network, sample: Arrays) -> Sequence[str]:
    """The layers with the most error of their own, when each is given the right inputs."""
    right, twins, noise = all_tensors(network, sample), {layer.name: layer for layer in network.layers}, {}
    for layer in quantized.layers:
        if (twin := twins.get(layer.name)) and any(map(is_rounded, layer.inputs)):
            pairs = zip(layer.variable_inputs, (right[tensor.name] for tensor in twin.variable_inputs), strict=True)
            stored = layer.reference(*(t.quantize(values) if is_rounded(t) else values for t, values in pairs))[0]
            floor, expected = floor_of(network, twin.outputs[0].name), right[twin.outputs[0].name]
            noise[layer.name] = measure(layer.outputs[0].dequantize(stored).clip(floor), expected.clip(floor)).relative
    return sorted(noise, key=noise.__getitem__, reverse=True)[:MOST_NAMED]
