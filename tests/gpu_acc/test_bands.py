"""A depthwise convolution fused with the pointwise one after it."""

import numpy as np
import pytest
from devices import AS_GPU, posing_as
from kernel_cases import Sketch, check, network, reference_values, separable

from nnkit.backends.gpu_acc.compiler import Compiler
from nnkit.backends.gpu_acc.planning import plan_subgraph
from nnkit.backends.gpu_acc.program import Program
from nnkit.extras import KernelEvent
from nnkit.graph import Subgraph


def plan_of(net, **traits):
    return plan_subgraph(Subgraph.of(net, net.layers), posing_as(**{"is_cpu": True} | traits))


def fused(net):
    plan = plan_of(net)
    chosen = {task: next(s for s in task.candidates(1) if s.with_depthwise) for task in plan.tasks if task.feeder}
    return Program(plan, Compiler(posing_as(is_cpu=True)), chosen)


def test_one_kernel_is_credited_with_all_the_layers():
    net = network(separable, "int8")
    program, values = fused(net), reference_values(net)
    check(program, values)
    (event,) = (event for event in program.trace(values["x"]) if isinstance(event, KernelEvent))
    assert list(event.layers) == [layer.name for layer in net.layers]


def test_it_is_not_offered_where_others_need_the_tensor_between_or_on_a_gpu():
    sketch = Sketch("uint8")
    between = sketch.depthwise(sketch.data(1, 4, 4, 8))
    plans = plan_of(sketch.build(between, sketch.conv(between, 8))), plan_of(network(separable, "uint8"), **AS_GPU)
    assert not any(task.feeder for plan in plans for task in plan.tasks)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_random_shapes(dtype):
    sketch, draw = Sketch(dtype), np.random.default_rng(0).integers

    def block():
        x = sketch.data(draw(1, 3), draw(3, 30), draw(3, 30), draw(1, 70))
        return sketch.conv(sketch.depthwise(x, stride=int(draw(1, 3))), draw(1, 150))

    net = sketch.build(*(block() for _ in range(10)))
    program = fused(net)
    assert [kernel.name for kernel in program.kernels.values()] == ["bands"] * 10
    check(program, reference_values(net))
