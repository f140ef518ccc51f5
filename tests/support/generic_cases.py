"""`check_backend`'s cases for GpuAcc, many to a network, since a driver takes far longer over a program than a kernel.

As a script it checks the generic kernels in a process of its own, which is how Oclgrind runs it.
"""

import sys
from dataclasses import replace

from oracles import assert_agrees

import nnkit as nk
from nnkit.testing import elementwise, movement, windowed
from nnkit.testing.cases import make_case

FAMILIES = {"elementwise": elementwise, "movement": movement, "windowed": windowed}


def side_by_side(cases):
    """One network with every case's layer, and its sets of inputs."""
    layers, inputs = [], [{} for _ in cases[0].inputs]
    for case in cases:

        def renamed(tensors, prefix=case.name):
            return tuple(replace(tensor, name=f"{prefix}/{tensor.name}") for tensor in tensors)

        layer = case.layer
        layers.append(replace(layer, name=case.name, inputs=renamed(layer.inputs), outputs=renamed(layer.outputs)))
        for merged, own in zip(inputs, case.inputs, strict=True):
            merged.update({f"{case.name}/{name}": array for name, array in own.items()})
    sources = {tensor.name: tensor for layer in layers for tensor in layer.variable_inputs}
    return nk.Network(layers, sources.values(), [tensor for layer in layers for tensor in layer.outputs]), inputs


def check_on_gpu_acc(runtime, cases, trials=3):
    """Integers must be exact. Returns the share of the cases that GpuAcc took. Inputs past the third have no range."""
    net, inputs = side_by_side(cases)
    with runtime.load(net, ["GpuAcc", "CpuRef"]) as model, runtime.load(net, "CpuRef") as reference:
        assert not [reason for reason in model.placement.reason if "build" in reason]
        for arrays in inputs[:trials]:
            actual = model.run(arrays)
            for name, expected in reference.run(arrays).items():
                assert_agrees(actual[name], expected, name)
        return (model.placement.backend == "GpuAcc").mean()


def cases_of(family, dtypes):
    templates = FAMILIES[family].templates()
    return [make_case(template, dtype, 0) for template in templates for dtype in template.dtypes if dtype in dtypes]


if __name__ == "__main__":
    family, *dtypes = sys.argv[1:]
    small = [case for case in cases_of(family, dtypes) if sum(tensor.size for tensor in case.layer.inputs) < 1500]
    with nk.Runtime() as runtime:
        print(runtime.device_spec.backends["GpuAcc"].description, "took", check_on_gpu_acc(runtime, small, trials=1))
