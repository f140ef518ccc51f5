"""Small backends for tests of the widgets and the comparison."""

import threading

import numpy as np

import nnkit as nk


class Biased(nk.Backend):
    """Takes convolutions, and adds `Offset` to the one called `Victim`."""

    options = (
        nk.Option("Offset", 0, "Steps added to the output.", range=(0, 50)),
        nk.Option("Victim", "conv_2", "The layer to spoil."),
        nk.Option("Loud", False, "Does nothing."),
        nk.Option("Gain", 1.0, "Does nothing."),
        nk.Option("Mode", "plain", "Does nothing.", choices=("plain", "fancy")),
        nk.Option("Level", 0, "Does nothing.", choices=("None", "Some")),
    )

    def is_layer_supported(self, layer):
        return nk.Support(layer.op == "Convolution2d", "only convolutions")

    def create_workload(self, layer):
        offset = self.settings["Offset"] * (layer.name == self.settings["Victim"])
        return lambda x: (np.minimum(layer.reference(x)[0].astype(int) + offset, 127).astype(np.int8),)


class Absent(Biased):
    def probe(self):
        raise RuntimeError("no <b>board</b> is plugged in")


class Locked(Biased):
    """Is available, but no network loads on it."""

    def create_context(self):
        class Context(nk.BackendContext):
            def before_load(self, *_):
                raise RuntimeError("the board is locked")

        return Context()


class Endless(Biased):
    """Compiles until it is cancelled."""

    def __init__(self):
        self.started = threading.Event()

    def create_workload(self, layer):
        while True:
            self.progress.report("Thinking", 1, 3)
            self.started.set()
            threading.Event().wait(0.01)
