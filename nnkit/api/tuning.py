"""`Model.tuning` and `Runtime.save_tuning`."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from nnkit.progress import reporting
from nnkit.runtime.host import Host
from nnkit.runtime.loaded import LoadedNetwork

if TYPE_CHECKING:
    from nnkit.analysis.tuning import Tuning


def summarizer(host: Host, loaded: LoadedNetwork) -> Callable[[], "Tuning"]:
    """Takes the records now, since unloading drops the workloads that have them."""
    records = [record for step in loaded.steps for record in step.workload.artifacts.get("tuning", ())]
    is_on_gpu = any(step.backend == "GpuAcc" for step in loaded.steps)
    file = loaded.backends["GpuAcc"].settings.get("TuningFile", "") if is_on_gpu else ""

    def summarize() -> "Tuning":
        from nnkit.analysis.tuning import summarize_tuning

        with reporting(None) as progress:
            return summarize_tuning(loaded, records, file, host.is_loaded(loaded), progress)

    return summarize


def save_tuning(host: Host, path: str | os.PathLike[str]) -> None:
    from nnkit.backends.gpu_acc.tuning.file import TuningFile

    context = host.context("GpuAcc")
    TuningFile(path).add(list(getattr(context, "tuning", {}).values()))
