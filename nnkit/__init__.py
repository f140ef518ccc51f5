"""Run a neural network on several backends, and see where and why they differ."""

import pkgutil
import sys
from typing import TYPE_CHECKING, Any

from nnkit import examples, ops, tasks
from nnkit.candidates.candidate import Candidate
from nnkit.data.arrays import random_inputs
from nnkit.data.dataset import Dataset
from nnkit.data.dump import Dump
from nnkit.data.images import image_input
from nnkit.errors import (
    BackendError,
    Cancelled,
    InputError,
    LinkLost,
    ModelError,
    NnkitError,
    NnkitWarning,
    ResourceError,
    UnsupportedError,
)
from nnkit.extras import KernelEvent, Peaks, TosaGraph, TransferEvent
from nnkit.formats.loading import load
from nnkit.graph import Layer, Network, Subgraph
from nnkit.graph.builder import Builder
from nnkit.limits import limits
from nnkit.passes.fusion import optimize
from nnkit.progress import Progress
from nnkit.quantization.quantize import quantize
from nnkit.runtime import (
    Backend,
    BackendContext,
    BackendOptions,
    Config,
    FileBackend,
    Joinable,
    Model,
    OptimizationViews,
    Option,
    Runtime,
    Support,
    Workload,
    available_backends,
    registry,
)
from nnkit.runtime.plugins.dynamic import dynamic_backends
from nnkit.runtime.proxy.remote import remote
from nnkit.tensor import Quantization, Tensor, TensorInfo
from nnkit.tuning.kernel import TunableKernel

if TYPE_CHECKING:
    from nnkit import testing, widgets
    from nnkit.comparison.compare import compare
    from nnkit.comparison.result import Comparison, LayerDetail
    from nnkit.evaluation.evaluate import evaluate
    from nnkit.evaluation.result import Evaluation
    from nnkit.profiling.capture import Capture, read_capture
    from nnkit.profiling.result import Profile
    from nnkit.repairs.repair import repair
    from nnkit.repairs.result import Repair
    from nnkit.repairs.what_if import WhatIf
    from nnkit.targets.estimating import estimate
    from nnkit.targets.ethos_n78.result import Estimate
    from nnkit.targets.ethos_u.result import VelaEstimate
    from nnkit.targets.tosa.result import TosaExport
    from nnkit.tasks.answer import Answer, answer
    from nnkit.tuning.result import Tuning
    from nnkit.tuning.tuner import Tuner
    from nnkit.widgets.workbench import Workbench

__all__ = [
    "Answer",
    "Backend",
    "BackendContext",
    "BackendError",
    "BackendOptions",
    "Builder",
    "Cancelled",
    "Candidate",
    "Capture",
    "Comparison",
    "Config",
    "Dataset",
    "Dump",
    "Estimate",
    "Evaluation",
    "FileBackend",
    "InputError",
    "Joinable",
    "KernelEvent",
    "Layer",
    "LayerDetail",
    "LinkLost",
    "Model",
    "ModelError",
    "Network",
    "NnkitError",
    "NnkitWarning",
    "OptimizationViews",
    "Option",
    "Peaks",
    "Profile",
    "Progress",
    "Quantization",
    "Repair",
    "ResourceError",
    "Runtime",
    "Subgraph",
    "Support",
    "Tensor",
    "TensorInfo",
    "TosaExport",
    "TosaGraph",
    "TransferEvent",
    "TunableKernel",
    "Tuner",
    "Tuning",
    "UnsupportedError",
    "VelaEstimate",
    "WhatIf",
    "Workbench",
    "Workload",
    "answer",
    "available_backends",
    "compare",
    "dynamic_backends",
    "estimate",
    "evaluate",
    "examples",
    "image_input",
    "limits",
    "load",
    "ops",
    "optimize",
    "quantize",
    "random_inputs",
    "read_capture",
    "registry",
    "remote",
    "repair",
    "tasks",
    "testing",
    "widgets",
]


# Widgets and tables take a second to import, which a script that only runs a model should not pay.
_LAZY = {
    "Answer": "nnkit.tasks.answer:Answer",
    "Capture": "nnkit.profiling.capture:Capture",
    "Comparison": "nnkit.comparison.result:Comparison",
    "LayerDetail": "nnkit.comparison.result:LayerDetail",
    "Estimate": "nnkit.targets.ethos_n78.result:Estimate",
    "VelaEstimate": "nnkit.targets.ethos_u.result:VelaEstimate",
    "Evaluation": "nnkit.evaluation.result:Evaluation",
    "Profile": "nnkit.profiling.result:Profile",
    "Repair": "nnkit.repairs.result:Repair",
    "TosaExport": "nnkit.targets.tosa.result:TosaExport",
    "Tuning": "nnkit.tuning.result:Tuning",
    "WhatIf": "nnkit.repairs.what_if:WhatIf",
    "answer": "nnkit.tasks.answer:answer",
    "evaluate": "nnkit.evaluation.evaluate:evaluate",
    "repair": "nnkit.repairs.repair:repair",
    "compare": "nnkit.comparison.compare:compare",
    "read_capture": "nnkit.profiling.capture:read_capture",
    "Tuner": "nnkit.tuning.tuner:Tuner",
    "estimate": "nnkit.targets.estimating:estimate",
    "Workbench": "nnkit.widgets.workbench:Workbench",
    "testing": "nnkit.testing:",
    "widgets": "nnkit.widgets:",
}

# A Config that 1c1849a pickled has its passes under this name.
sys.modules["nnkit.api.transforms"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'nnkit' has no attribute {name!r}")
    return pkgutil.resolve_name(_LAZY[name])


def __dir__() -> list[str]:
    return __all__
