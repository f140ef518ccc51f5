"""The backend contract, and placing and running layers through it. Names no backend."""

from nnkit.runtime.backend import (
    KERNEL_PROFILING,
    Backend,
    BackendContext,
    Call,
    Joinable,
    OptimizationViews,
    Support,
    Workload,
)
from nnkit.runtime.blame import NOT_THE_BACKENDS, InputOverwritten, blaming, describe
from nnkit.runtime.builtin import registry
from nnkit.runtime.compilation import compile_subgraph
from nnkit.runtime.config import Config, ConfigLike, as_config
from nnkit.runtime.device_spec import BackendInfo
from nnkit.runtime.execution import ExecutionPlan, run_step
from nnkit.runtime.file_backend import FileBackend
from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.model import Model
from nnkit.runtime.options import BackendOptions, Option, Value, as_groups, resolve
from nnkit.runtime.placement import partition
from nnkit.runtime.proxy.backend import InWorker
from nnkit.runtime.proxy.files import MEND, FileProxy
from nnkit.runtime.runtime import Recipe, Runtime, available_backends, check_runtime, given_or_new
from nnkit.runtime.step import Step, as_workload
from nnkit.runtime.worker import Worker
