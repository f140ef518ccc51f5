"""Writing plug-in files, and building native ones."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nnkit import NnkitWarning
from nnkit.runtime.plugins.c_interface import INCLUDE_DIR

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "plugins"

SOURCE = """\
import nnkit as nk

class Npu(nk.Backend):
    options = (nk.Option("Bits", 8),)

    def probe(self):
        return {probe!r}

    def is_layer_supported(self, layer):
        return nk.Support(layer.op == "Convolution2d", "only convolutions")

    def create_workload(self, layer):
        return layer.reference

def get_backend_id(): return {backend_id!r}
def get_version(): return {version!r}
def backend_factory(): return Npu()
{extra}
"""


def write_plugin(folder, name="Acme_Npu_backend.py", backend_id="AcmeNpu", version=(1, 0), probe="first", extra=""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(SOURCE.format(backend_id=backend_id, version=version, probe=probe, extra=extra))
    return folder / name


def build_library(path, source, *flags):
    assert shutil.which("cc"), "these tests need a C compiler"
    command = ["cc", "-shared", "-fPIC", "-I", INCLUDE_DIR, "-x", "c", "-", "-o", path, "-lm", *flags]
    subprocess.run(command, input=source.encode(), check=True)
    return path


def plugin_modules():
    return [name for name in sys.modules if name.startswith("nnkit_plugin_")]


def skipping(match):
    return pytest.warns(NnkitWarning, match=match)


ADDING = """
import nnkit as nk

class Adding(nk.Backend):
    def probe(self): return "adds {steps}"
    def is_layer_supported(self, layer): return nk.Support(layer.name == "conv_1", "only the first")
    def create_workload(self, layer):
        def run(x):
            print("running", layer.name)
            return ((layer.reference(x)[0].astype(int) + {steps}).clip(-128, 127).astype("int8"),)
        return run

def get_backend_id(): return "Adding"
def get_version(): return (1, 0)
def backend_factory(): return Adding()
"""


def write_adding_plugin(folder, steps):
    """One that adds to the example's first layer, and prints."""
    (file := folder / "Test_Adding_backend.py").write_text(ADDING.format(steps=steps))
    return file
