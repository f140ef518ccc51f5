"""A standalone reference backend: every operator by its definition, under an id of its own.

Start from this file. It also shows a context, which lives as long as a runtime and hears of each network.
"""

import nnkit as nk


class Bookkeeper(nk.BackendContext):
    """A driver would open its device here, and reserve and free memory as networks come and go."""

    def __init__(self):
        self.networks = 0

    def before_load(self, network):
        self.networks += 1

    def after_unload(self, network):
        self.networks -= 1


class DynamicRef(nk.Backend):
    def create_context(self):
        return Bookkeeper()

    def probe(self):
        return f"The operators' definitions in numpy; networks loaded: {self.context.networks}"

    def is_layer_supported(self, layer):
        return nk.Support(True)

    def create_workload(self, layer):
        return layer.reference


def get_backend_id():
    return "DynamicRef"


def get_version():
    return (1, 0)


def backend_factory():
    return DynamicRef()
