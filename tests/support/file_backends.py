"""File backends whose runtime is nnkit itself, so that a test can give them any fault."""

import os
import time
from pathlib import Path

from ai_edge_litert.schema_py_generated import BuiltinOperator
from tflite_files import unpack

import nnkit as nk
from nnkit.graph import run_reference


class Interpreting(nk.FileBackend):
    """Keeps its state from call to call, as a runtime does."""

    format = ("tflite", "onnx")

    def open(self, path):
        network = nk.load(path)
        state, spoilt = network.zero_state(), self.spoilt(path)

        def run(*arrays):
            values = state | dict(zip(network.inputs, arrays, strict=True))
            for place, layer in enumerate(network.layers):
                values |= run_reference([layer], values)
                if place == spoilt:
                    values[layer.outputs[0].name] = values[layer.outputs[0].name] + 1
            state.update({before.name: values[after.name] for before, after in network.states})
            return [values.get(tensor.name, tensor.value) for tensor in network.output_tensors]

        return run

    def spoilt(self, path):
        return None


def operators_in(path):
    """Each operator's name in the schema, and its version."""
    model, names = unpack(Path(path).read_bytes()), {n: name for name, n in vars(BuiltinOperator).items()}
    codes = (model.operatorCodes[operator.opcodeIndex] for operator in model.subgraphs[0].operators)
    return [(names[max(code.builtinCode, code.deprecatedBuiltinCode)], code.version) for code in codes]


def wrong_with(*kinds):
    """The last of these operators is wrong in any file that has them all."""

    class Wrong(Interpreting):
        def spoilt(self, path):
            present = [kind for kind, _ in operators_in(path)]
            return present.index(kinds[-1]) if {*present} >= {*kinds} else None

    return Wrong


def refusing(kind, version):
    class Old(Interpreting):
        def open(self, path):
            if (kind, version) in operators_in(path):
                raise RuntimeError(f"Didn't find op for builtin opcode '{kind}' version '{version}'")
            return super().open(path)

    return Old


class Crashing(Interpreting):
    def open(self, path):
        run = super().open(path)
        return (lambda *arrays: os.abort()) if ("TANH", 1) in operators_in(path) else run


class Caching(Interpreting):
    """Loads its cache whatever the model, as some vendors' delegates do."""

    options = (nk.Option("Vendor", ""),)

    def open(self, path):
        if cache := self.vendor_options("Vendor", path).get("cache_file_path"):
            if not Path(cache).exists():
                Path(cache).write_bytes(Path(path).read_bytes())
            path = cache
        return super().open(path)


def failing_alone(*kinds, base=Interpreting):
    class Fussy(base):
        def open(self, path):
            present = operators_in(path)
            if len(present) == 1 and present[0][0] in kinds:
                raise RuntimeError("too small a graph")
            return super().open(path)

    return Fussy


class Hanging(Interpreting):
    def open(self, path):
        return (lambda *arrays: time.sleep(600)) if ("TANH", 1) in operators_in(path) else super().open(path)


class Misfolding(Interpreting):
    """Gets the last output wrong, in a file that has two."""

    def open(self, path):
        run = super().open(path)
        return lambda *arrays: [output + place for place, output in enumerate(run(*arrays))]
