"""The EthosnRef backend."""

from functools import cached_property, partial

from nnkit import ops
from nnkit.backends.ethosn_ref.algorithm import BLOCKS, choose_algorithm, parse_blocks
from nnkit.backends.ethosn_ref.arithmetic import average_pool, convolve, multiplier_and_shift
from nnkit.graph.layer import Layer
from nnkit.runtime.backend import Backend, Run, Support, Workload
from nnkit.runtime.options import Option


class EthosnRef(Backend):
    options = (
        Option("EnableWinograd", False, "Use Winograd convolution where it saves multiplications. It changes results."),
        Option("BlockConfigs", "", f"Allowed blocks, separated by commas, of {', '.join(BLOCKS)}. Empty allows all."),
    )

    def probe(self) -> str:
        return "Ethos-N arithmetic in numpy"

    def is_layer_supported(self, layer: Layer) -> Support:
        operator, x = layer.attributes, layer.inputs[0]
        is_average = isinstance(operator, ops.Pooling2d) and operator.kind == "average"
        if not (is_average or isinstance(operator, ops.Convolution2d | ops.DepthwiseConvolution2d)):
            return Support(False, "only convolutions and average pooling")
        if not x.quantization or x.dtype.itemsize > 2:
            return Support(False, f"only quantized 8-bit and 16-bit data, not {x.dtype}")
        if is_average:
            return Support(x.quantization == layer.outputs[0].quantization, "pooling cannot rescale")
        if getattr(operator, "groups", 1) != 1:
            return Support(False, "no grouped convolutions")
        return Support(multiplier_and_shift(layer)[1].min() >= 0, "input scale * weight scale / output scale >= 65536")

    def create_workload(self, layer: Layer) -> Run:
        if isinstance(layer.attributes, ops.Pooling2d):
            return partial(average_pool, layer)
        algorithm = choose_algorithm(layer, self.settings["EnableWinograd"], self._blocks)
        artifacts = {"algorithm": "winograd" if algorithm.winograd else "direct", "algorithm_reason": algorithm.reason}
        return Workload(partial(convolve, layer, algorithm.winograd), artifacts)

    @cached_property
    def _blocks(self) -> tuple[str, ...]:
        return parse_blocks(self.settings["BlockConfigs"])
