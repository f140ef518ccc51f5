"""The EthosnRef backend."""

from functools import cached_property, partial

from nnkit import ops
from nnkit.backends.ethosn_ref.arithmetic import average_pool, convolve, multiplier_and_shift
from nnkit.backends.ethosn_ref.tolerance import declared_tolerance
from nnkit.extras import Run
from nnkit.graph import Layer
from nnkit.runtime import Backend, Option, Support, Workload
from nnkit.targets.ethos_n78.algorithm import choose_algorithm
from nnkit.targets.ethos_n78.options import OPTIONS, Block, parse_blocks

CONVOLUTIONS = (ops.Convolution2d, ops.DepthwiseConvolution2d, ops.TransposeConvolution2d)


class EthosnRef(Backend):
    options = (
        *OPTIONS,
        Option(
            "AveragePooling",
            "Firmware",
            "The NPU's firmware adds a half and rounds down. Arm NN's EthosnRef cuts towards zero instead, "
            "which makes most negative averages a step too high.",
            choices=("Firmware", "ArmNN"),
        ),
    )

    def probe(self) -> str:
        _ = self._blocks  # a typo must warn even if no layer comes here
        return "Ethos-N arithmetic in numpy"

    def is_layer_supported(self, layer: Layer) -> Support:
        reason = _refusal(layer)
        return Support(reason is None, reason or "")

    def create_workload(self, layer: Layer) -> Run:
        if isinstance(layer.attributes, ops.Pooling2d):
            return partial(average_pool, layer, self.settings["AveragePooling"] == "ArmNN")
        algorithm = choose_algorithm(layer, self.settings["EnableWinograd"], self._blocks)
        limit, why = declared_tolerance(layer, algorithm.winograd)
        run = partial(convolve, layer, algorithm.winograd)
        return Workload(
            run, tolerance=limit, tolerance_reason=why, algorithm=algorithm.name, algorithm_reason=algorithm.reason
        )

    @cached_property
    def _blocks(self) -> tuple[Block, ...]:
        return parse_blocks(self.settings["BlockConfigs"])


def _refusal(layer: Layer) -> str | None:
    operator = layer.attributes
    is_average = isinstance(operator, ops.Pooling2d) and operator.kind == "average"
    if not (is_average or isinstance(operator, CONVOLUTIONS)):
        return "only convolutions and average pooling"
    for tensor in (*layer.inputs[:2], *layer.outputs):
        if not tensor.quantization or tensor.dtype.name not in ("int8", "uint8", "int16"):
            return f"only quantized int8, uint8 and int16 data, not {tensor}"
    if any(
        tensor.quantization and tensor.quantization.axis is not None for tensor in (layer.inputs[0], *layer.outputs)
    ):
        return "only weights may be quantized per channel"
    if layer.inputs[0].rank != 4:
        return "only windows of two dimensions"
    if isinstance(operator, ops.Pooling2d):
        return None if operator.is_plain(layer.operands) else "pooling cannot rescale, dilate or count its padding"
    if getattr(operator, "groups", 1) != 1:
        return "no grouped convolutions"
    if not layer.inputs[1].is_constant:
        return "the weights must be constant"
    if not layer.outputs[0].scale or multiplier_and_shift(layer)[1].min() < 0:
        return "input scale * weight scale / output scale must be below 65536"
    return None
