"""Run a neural network on several backends, and see where and why they differ."""

import pkgutil
from typing import TYPE_CHECKING, Any

from nnkit import examples, ops
from nnkit.api.builtin import registry
from nnkit.api.comparison import compare
from nnkit.api.dynamic import dynamic_backends
from nnkit.api.estimate import estimate
from nnkit.api.evaluation import evaluate
from nnkit.api.model import Model
from nnkit.api.runtime import Runtime, available_backends
from nnkit.api.transforms import optimize, quantize
from nnkit.errors import Cancelled, NnkitError, NnkitWarning
from nnkit.formats.arrays import random_inputs
from nnkit.formats.images import image_input
from nnkit.formats.loading import load
from nnkit.graph.builder import Builder
from nnkit.graph.layer import Layer
from nnkit.graph.network import Network
from nnkit.graph.subgraph import Subgraph
from nnkit.limits import limits
from nnkit.progress import Progress
from nnkit.runtime.backend import Backend, BackendContext, OptimizationViews, Support, Workload
from nnkit.runtime.config import Config
from nnkit.runtime.options import BackendOptions, Option
from nnkit.tensor import Quantization, Tensor, TensorInfo

if TYPE_CHECKING:
    from nnkit import testing, widgets
    from nnkit.widgets.workbench import Workbench

__all__ = [
    "Backend",
    "BackendContext",
    "BackendOptions",
    "Builder",
    "Cancelled",
    "Config",
    "Layer",
    "Model",
    "Network",
    "NnkitError",
    "NnkitWarning",
    "OptimizationViews",
    "Option",
    "Progress",
    "Quantization",
    "Runtime",
    "Subgraph",
    "Support",
    "Tensor",
    "TensorInfo",
    "Workbench",
    "Workload",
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
    "registry",
    "testing",
    "widgets",
]


# Widgets and tables take a second to import, which a script that only runs a model should not pay.
_LAZY = {"Workbench": "nnkit.widgets.workbench:Workbench", "testing": "nnkit.testing:", "widgets": "nnkit.widgets:"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'nnkit' has no attribute {name!r}")
    return pkgutil.resolve_name(_LAZY[name])


def __dir__() -> list[str]:
    return __all__
