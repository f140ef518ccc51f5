"""Real models through other people's converters, and one thing spoilt in each result."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import numpy_helper
from shared_files import shared

import nnkit as nk
from nnkit.candidates.alignment import Alignment

LLAMA = {"input_ids": (1, 4), "attention_mask": (1, 12)} | dict.fromkeys(("k0", "v0", "k1", "v1"), (1, 2, 8, 32))
# Each with the scaling of its photos, and any shapes that it needs.
MODELS = {
    "mnist": ("models/mnist_f32.onnx", "0..255", None),
    "ppocr": ("models/ppocr_cls_f32.onnx", "-1..1", {"x": (1, 3, 48, 192)}),
    "ultraface": ("models/ultraface_f32.onnx", "-1..1", None),
    "mobilenetv3": ("exports/mobilenetv3.onnx", "-1..1", None),
    "vit": ("exports/vit.onnx", "-1..1", None),
    "llama": ("exports/llama_kv.onnx", None, LLAMA),
    "yolox": ("conversions/yolox_nano.onnx", "0..255", None),
    "resnet8": ("models/resnet8_f32.tflite", "0..255", None),
    "mobilenet": ("models/mobilenet_v1_025_224_f32.tflite", "-1..1", None),
    "lstm": ("models/mnist_lstm_f32.tflite", None, None),
    "silero": ("models/silero_vad_f32.onnx", None, {"input": (1, 576), "state": (2, 1, 128)}),
    "autoencoder": ("models/autoenc_f32.tflite", None, None),
}
CALIBRATED = 12


@dataclass
class Source:
    """`samples` are for calibration, and `unseen` is what is compared."""

    name: str
    path: Path
    shapes: dict | None
    network: nk.Network
    samples: list
    unseen: dict

    @classmethod
    def named(cls, name):
        relative, scaling, shapes = MODELS[name]
        network = nk.load(path := shared(relative), shapes=shapes)
        if name in ("lstm", "mnist"):
            (tensor,), digits = network.input_tensors, nk.examples.samples("float32")[0][::7][: CALIBRATED + 1]
            samples = [{tensor.name: (255 if scaling else 1) * x.reshape(tensor.shape)} for x in digits]
        elif scaling:
            samples = [
                x.inputs_for(network) for x in nk.Dataset(shared("data/imagenet"), scaling=scaling)[: CALIBRATED + 1]
            ]
        else:
            samples = [nk.random_inputs(network, seed) for seed in range(CALIBRATED + 1)]
        if name == "silero":
            samples = [sample | {"sr": np.array(16000)} for sample in samples] if "sr" in network.inputs else samples
        if name == "llama":
            samples = [sample | {"attention_mask": np.ones((1, 12), np.int64)} for sample in samples]
        return cls(name, path, shapes, network, samples[1:], samples[0])

    def load(self, file):
        try:
            return nk.load(file, shapes=self.shapes)
        except nk.InputError:  # its shapes are fixed by now
            return nk.load(file)

    def onnx_file(self, folder):
        if not (path := folder / "source.onnx").exists():
            shutil.copy(self.path, path) if self.path.suffix == ".onnx" else self.network.save(path)
        return path

    def tflite_file(self, folder):
        if not (path := folder / "source.tflite").exists():
            shutil.copy(self.path, path) if self.path.suffix == ".tflite" else self.network.save(path)
        return path


def ort_optimizer(source, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimized.onnx"), 3
    onnxruntime.InferenceSession(source.onnx_file(folder), options)
    return folder / "optimized.onnx"


def ort_float16(source, folder):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source.onnx_file(folder)), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, folder / "float16.onnx")
    return folder / "float16.onnx"


def _prepared(source, folder):
    """As ONNX Runtime's manual asks before quantizing."""
    from onnxruntime.quantization import quant_pre_process

    logging.disable(logging.WARNING)
    if not (path := folder / "prepared.onnx").exists():
        quant_pre_process(source.onnx_file(folder), path, skip_symbolic_shape=True)
    return path


def ort_static(source, folder):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    rest = iter(source.samples)

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(rest, None)

    # A mask and its scores cannot share a scale, which is a fault of its own.
    kinds = ["MatMul", "Gemm"] if source.name == "llama" else None
    quantize_static(_prepared(source, folder), folder / "static.onnx", Reader(), op_types_to_quantize=kinds)
    return folder / "static.onnx"


def ort_dynamic(source, folder):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(_prepared(source, folder), folder / "dynamic.onnx", weight_type=QuantType.QUInt8)
    return folder / "dynamic.onnx"


def onnxslim(source, folder):
    from onnxslim import slim

    slim(str(source.onnx_file(folder)), str(folder / "slim.onnx"))
    return folder / "slim.onnx"


def _ai_edge(recipe_name):
    def convert(source, folder):
        from ai_edge_quantizer import quantizer, recipe

        if not nk.load(file := source.tflite_file(folder)).metadata.signature:  # its calibration needs one
            source.network.save(file := folder / "signed.tflite")
        tool = quantizer.Quantizer(str(file))
        tool.load_quantization_recipe(getattr(recipe, recipe_name)())
        calibration = None
        if tool.need_calibration:
            key, signature = next(iter(Interpreter(str(file)).get_signature_list().items()))
            names = [(a, b) for a, b in nk.load(file).metadata.input_aliases if a in signature["inputs"]]
            calibration = tool.calibrate({key: [{a: x[b] for a, b in names} for x in source.samples]})
        (folder / f"{recipe_name}.tflite").write_bytes(tool.quantize(calibration).quantized_model)
        return folder / f"{recipe_name}.tflite"

    return convert


def _own(name, change):
    def convert(source, folder):
        change(source).save(folder / name)
        return folder / name

    return convert


TOOLS = {
    "ort optimizer": ort_optimizer,
    "ort float16": ort_float16,
    "ort static": ort_static,
    "ort dynamic": ort_dynamic,
    "onnxslim": onnxslim,
    "ai-edge static": _ai_edge("static_wi8_ai8"),
    "ai-edge dynamic": _ai_edge("dynamic_wi8_afp32"),
    "ai-edge int4": _ai_edge("weight_only_wi4_afp32"),
    "nnkit tflite": _own("fused.tflite", lambda source: nk.optimize(source.network)),
    "nnkit onnx": _own("fused.onnx", lambda source: nk.optimize(source.network)),
    "nnkit int8": _own("int8.tflite", lambda source: nk.quantize(source.network, source.samples)),
    "nnkit int8 onnx": _own("int8.onnx", lambda source: nk.quantize(source.network, source.samples)),
}


@dataclass
class Spoilt:
    """`causes` are those that would be true of it."""

    content: bytes
    what: str
    causes: set


WEIGHTS, BIAS = {"wrong weights", "wrong constant"}, {"wrong bias", "wrong constant"}
OPERATOR = {"wrong operator", "missing operator", "extra operator"}


def _other_values(values, rng, axis=0):
    """The ways in which converters spoil a constant."""
    ways = {"rolled": lambda: np.roll(values, 1, axis), "reversed": lambda: np.flip(values, axis)}
    if values.ndim == 1:
        ways = {"dropped": lambda: np.zeros_like(values), "reversed": ways["reversed"]}
    else:
        ways["one channel lost"] = lambda: np.where(
            np.indices(values.shape)[axis] == rng.integers(values.shape[axis]), 0, values
        )
        ways["read in another order"] = lambda: values.T.reshape(values.shape)
    if values.dtype != np.uint8:
        ways["halved"] = lambda: values / 2
    name = rng.choice(list(ways))
    return name, np.ascontiguousarray(ways[name]()).astype(values.dtype)


def spoilt(path, rng):
    """None if the file has nothing of the kind that was drawn."""
    kind = rng.choice(["weights", "bias", "attribute", "operator"])
    return (_spoilt_onnx if path.suffix == ".onnx" else _spoilt_tflite)(path, kind, rng)


def _spoilt_onnx(path, kind, rng):
    model = onnx.load(path)
    nodes = list(model.graph.node)
    constants = {t.name: t for t in model.graph.initializer}
    constants |= {
        n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "Constant" and n.attribute[0].name == "value"
    }
    if kind in ("weights", "bias"):
        readers = (
            "Conv",
            "FusedConv",
            "ConvInteger",
            "MatMul",
            "FusedMatMul",
            "MatMulInteger",
            "Gemm",
            "FusedGemm",
            "LSTM",
        )
        through = {n.output[0]: n.input[0] for n in nodes if n.op_type in ("DequantizeLinear", "Cast", "Reshape")}
        index = 1 if kind == "weights" else 2
        names = [
            n.input[index]
            for n in nodes
            if n.op_type in readers
            and len(n.input) > index
            and not (index == 2 and n.op_type in ("LSTM", "ConvInteger", "MatMulInteger"))
        ]
        names = [name for name in (through.get(name, name) for name in names) if name in constants]
        if not names:
            return None
        tensor = constants[rng.choice(names)]
        values = numpy_helper.to_array(tensor)
        how, values = _other_values(values, rng, int(np.argmax(np.array(values.shape) > 1)))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        return Spoilt(model.SerializeToString(), f"{tensor.name} {how}", WEIGHTS if kind == "weights" else BIAS)
    swaps = {
        "Relu": "Tanh",
        "Sigmoid": "Relu",
        "Gelu": "Relu",
        "HardSwish": "Relu",
        "Add": "Sub",
        "Erf": "Tanh",
        "Tanh": "Sigmoid",
    }
    if kind == "operator":
        if not (options := [node for node in nodes if node.op_type in swaps]):
            return None
        node = options[rng.integers(len(options))]
        what, node.op_type, node.domain = f"{node.op_type} {node.name} swapped", swaps[node.op_type], ""
        del node.attribute[:]
        return Spoilt(model.SerializeToString(), what, OPERATOR | BIAS)
    options = [
        (n, a)
        for n in nodes
        for a in n.attribute
        if (a.name == "pads" and any(a.ints) and n.op_type != "MaxPool")
        or a.name == "epsilon"
        or (a.name, n.op_type) in (("alpha", "HardSigmoid"), ("axis", "Softmax"))
    ]
    if not options:
        return None
    node, attribute = options[rng.integers(len(options))]
    if attribute.name == "pads":
        half = len(attribute.ints) // 2
        attribute.ints[:] = [0] * half + [
            a + b for a, b in zip(attribute.ints[:half], attribute.ints[half:], strict=True)
        ]
    elif attribute.name == "axis":
        attribute.i = -2
    else:
        attribute.f = 0.1 if attribute.name == "epsilon" else 0.3
    causes = {"wrong attribute", "wrong constant"} | (WEIGHTS | BIAS if node.op_type == "BatchNormalization" else set())
    return Spoilt(model.SerializeToString(), f"{attribute.name} of {node.name}", causes)


def _spoilt_tflite(path, kind, rng):
    model = schema.ModelT.InitFromPackedBuf(bytearray(path.read_bytes()), 0)
    graph, codes = model.subgraphs[0], schema.BuiltinOperator

    def code(op):
        entry = model.operatorCodes[op.opcodeIndex]
        return max(entry.builtinCode, entry.deprecatedBuiltinCode)

    types = {
        schema.TensorType.FLOAT32: "f4",
        schema.TensorType.FLOAT16: "f2",
        schema.TensorType.INT8: "i1",
        schema.TensorType.INT32: "i4",
    }
    weighted = (codes.CONV_2D, codes.DEPTHWISE_CONV_2D, codes.FULLY_CONNECTED, codes.UNIDIRECTIONAL_SEQUENCE_LSTM)
    if kind in ("weights", "bias"):
        through, index = (
            {op.outputs[0]: op.inputs[0] for op in graph.operators if code(op) == codes.DEQUANTIZE},
            1 + (kind == "bias"),
        )
        places = [
            op.inputs[index]
            for op in graph.operators
            if code(op) in weighted[: 5 - index] and len(op.inputs) > index and op.inputs[index] >= 0
        ]
        tensors = [graph.tensors[through.get(place, place)] for place in places]
        if not (tensors := [t for t in tensors if t.type in types and model.buffers[t.buffer].data is not None]):
            return None
        tensor = tensors[rng.integers(len(tensors))]
        values = np.frombuffer(bytes(model.buffers[tensor.buffer].data), types[tensor.type]).reshape(tensor.shape)
        how, values = _other_values(values, rng, values.ndim - 1 if values.shape[0] == 1 else 0)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data, tensor.buffer = np.frombuffer(values.tobytes(), np.uint8), len(model.buffers) - 1
        what, causes = f"{tensor.name.decode()[-40:]} {how}", WEIGHTS if kind == "weights" else BIAS
    else:
        field, values, causes = (
            ("fusedActivationFunction", (0, 2), OPERATOR)
            if kind == "operator"
            else ("dilationWFactor", (2,), {"wrong attribute"})
        )
        options = [
            op for op in graph.operators if hasattr(op.builtinOptions, field) and code(op) != codes.CONCATENATION
        ]
        options = [op for op in options if kind == "operator" or op.builtinOptions.padding == schema.Padding.SAME]
        options += [op for op in graph.operators if code(op) == codes.SOFTMAX and kind == "attribute"]
        if not options:
            return None
        op = options[rng.integers(len(options))]
        field, value = ("beta", 0.5) if code(op) == codes.SOFTMAX else (field, int(rng.choice(values)))
        setattr(op.builtinOptions, field, value)
        what = f"{field}={value} for {graph.tensors[op.outputs[0]].name.decode()[-40:]}"
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return Spoilt(bytes(builder.Output()), what, causes)


def on_its_runtime(content, network, inputs):
    """The real values of the outputs, by ONNX Runtime or LiteRT themselves."""
    if content[4:8] != b"TFL3":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        outputs = onnxruntime.InferenceSession(content, options).run(None, inputs)
    else:
        model = Interpreter(
            model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        model.allocate_tensors()
        for detail, array in zip(model.get_input_details(), inputs.values(), strict=True):
            model.set_tensor(detail["index"], array)
        model.invoke()
        outputs = [model.get_tensor(detail["index"]) for detail in model.get_output_details()]
    return [tensor.dequantize(array) for tensor, array in zip(network.output_tensors, outputs, strict=True)]


def changed_layers(healthy, spoilt):
    """The names of the spoilt network's layers that the healthy one lacks or has otherwise."""

    def is_same(layer):
        other = healthy._layers_by_name.get(layer.name)
        if not other or other.attributes != layer.attributes or len(other.inputs) != len(layer.inputs):
            return False
        return all(
            np.array_equal(a.value, b.value) for a, b in zip(layer.inputs, other.inputs, strict=True) if a.is_constant
        )

    return {layer.name for layer in spoilt.layers if not is_same(layer)}


@dataclass
class Trial:
    """`moved` says whether an output changed by more than thrice what the healthy form's rounding does."""

    what: str
    moved: bool
    agrees: bool
    is_placed: bool
    wrong_causes: list
    is_confirmed: bool
    faults: list


def _distance(ours, theirs):
    with np.errstate(all="ignore"):
        gaps = [
            np.linalg.norm(a.ravel() - b.ravel()) / (np.linalg.norm(b) or 1) for a, b in zip(ours, theirs, strict=True)
        ]
    return float(np.nan_to_num(max(gaps), nan=np.inf))


def trial(source, path, rng):
    """None where nothing could be spoilt, or the file's own runtime refuses the result."""
    if not (bad := spoilt(path, rng)):
        return None
    healthy = source.load(path)
    inputs = Alignment(source.network, healthy, source.unseen).ends
    inputs = {
        t.name: inputs[t.name].for_ours(t, source.unseen[inputs[t.name].tensor.name]) for t in healthy.input_tensors
    }
    try:
        network = source.load(bad.content)
        before, after = (on_its_runtime(content, healthy, inputs) for content in (path.read_bytes(), bad.content))
    except Exception:
        return None
    changed = changed_layers(healthy, network)
    if not changed:
        return None
    result = nk.compare(source.network, source.unseen, network)
    (found,) = result._findings.candidates.values()
    faults, right = found.having("fault"), list(result.reference_outputs.values())
    return Trial(
        f"{source.name}/{path.name}: {bad.what}",
        _distance(after, before) > max(3 * _distance(before, right), 1e-3),
        result.agrees,
        bool(faults) and any(layer.name in changed for layer in faults[0].evidence.group),
        [one.cause for one in faults if one.cause.confidence == "confirmed" and one.cause.name not in bad.causes],
        bool(faults) and faults[0].cause.confidence == "confirmed",
        [(one.layer.name, len(one.evidence.group), *one.cause) for one in faults],
    )
