"""The models that speed.py times, and how near the reference their outputs must be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from nnkit.data.arrays import random_inputs
from nnkit.graph import Network
from nnkit.tensor import Arrays, Shape

TOLERANCES = {"float32": 1e-4, "float16": 5e-3}  # of an output's range; integers must be equal
MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Case:
    """`rounds_floats` says that it quantizes floats on the way, where the last bit of one can tip a whole step.

    No two runtimes agree on such a model, so GpuAcc may be twice as far from the reference as the farther peer is.
    `takes_pixels` says that its floats go from 0 to 255, so that noise from -1 to 1 would be a black picture.
    """

    name: str
    file: str
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    repository: str | None = None
    rounds_floats: bool = False
    takes_pixels: bool = False

    def path(self, folder: Path) -> Path:
        return Path(hf_hub_download(self.repository, self.file)) if self.repository else folder / self.file

    def inputs(self, network: Network) -> Arrays:
        noise = random_inputs(network)
        return {name: 127.5 * (array + 1) for name, array in noise.items()} if self.takes_pixels else noise

    def check(self, outputs: Arrays, expected: Arrays, of_peers: Sequence[Arrays]) -> None:
        for name, values in expected.items():
            if self.rounds_floats:
                ours, *theirs = (np.linalg.norm(one[name] - values) for one in (outputs, *of_peers))
                assert ours <= 2 * max(theirs), f"{name} is {ours} from the reference, and the peers {theirs}"
            else:
                limit = TOLERANCES.get(values.dtype.name, 0) * np.ptp(np.append(values, 0.0))
                np.testing.assert_allclose(outputs[name], values, rtol=0, atol=limit, err_msg=name)


def of_file(file: str, **details: object) -> Case:
    return Case(Path(file).stem, file, **details)


def _minilm(name: str, file: str, tokens: int, **details: object) -> Case:
    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, tokens))
    return Case(name, f"onnx/{file}", shapes, MINILM, **details)


_ONE_STEP = {"input_ids": (1, 1), "attention_mask": (1, 65), **dict.fromkeys(("k0", "v0", "k1", "v1"), (1, 2, 64, 32))}
GROUPS = {
    "convolutional": (
        of_file("models/mobilenet_v2_224_int8.tflite"),
        of_file("models/mobilenet_v2_224_uint8.tflite"),
        of_file("models/mobilenet_v1_025_224_f32.tflite"),
        of_file("models/deeplabv3_257_f32.tflite"),
        of_file("models/hand_landmark_f16.tflite"),
        of_file("models/movenet_lightning_int8.tflite"),
        of_file("models/ssd_mobilenet_v1_uint8.tflite"),
        of_file("models/ultraface_f32.onnx"),
        of_file("exports/mobilenetv3.onnx"),
        of_file("exports/resnet18_qdq.onnx", rounds_floats=True),
    ),
    "detectors": (
        of_file("conversions/yolox_nano.onnx", takes_pixels=True),
        of_file("conversions/yolox_nano_decoded.onnx", takes_pixels=True),
        of_file("conversions/yolox_nano_f16.tflite", takes_pixels=True),
        of_file("conversions/yolox_nano_dynrange.tflite", takes_pixels=True, rounds_floats=True),
        of_file("conversions/yolox_nano_int8.tflite", takes_pixels=True, rounds_floats=True),
    ),
    "transformers": (
        of_file("exports/vit.onnx"),
        of_file("exports/vit_qdq.onnx", rounds_floats=True),
        of_file("exports/llama_kv.onnx", shapes=_ONE_STEP),
        _minilm("minilm_128", "model.onnx", 128),
        _minilm("minilm_512", "model.onnx", 512),
        _minilm("minilm_128_dynamic", "model_quantized.onnx", 128, rounds_floats=True),
    ),
    "tiny": (
        of_file("models/resnet8_int8.tflite"),
        of_file("models/resnet8_f32.tflite"),
        of_file("models/vww_int8.tflite"),
        of_file("models/autoenc_f32.tflite"),
    ),
}
