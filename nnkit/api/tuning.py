"""`Model.tuning` and `Runtime.save_tuning`."""

import os
from typing import TYPE_CHECKING

from nnkit.progress import reporting
from nnkit.runtime.host import Host
from nnkit.runtime.loaded import LoadedNetwork

if TYPE_CHECKING:
    from nnkit.analysis.tuning import Tuning


def tuning(host: Host, loaded: LoadedNetwork) -> "Tuning":
    from nnkit.analysis.tuning import summarize_tuning

    with reporting(None) as progress:
        return summarize_tuning(loaded, host.is_loaded(loaded), progress)


def save_tuning(host: Host, path: str | os.PathLike[str]) -> None:
    from nnkit.backends.gpu_acc.tuning.file import TuningFile

    context = host.context("GpuAcc")
    TuningFile(path).add(list(getattr(context, "tuning", {}).values()))
