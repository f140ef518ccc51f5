"""A model's memory plan and transfers, as tables."""

from typing import TYPE_CHECKING

from nnkit.runtime.loaded import LoadedNetwork
from nnkit.runtime.transfers import Transfer, find_transfers

if TYPE_CHECKING:
    import pandas as pd


def transfers(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(find_transfers(loaded.steps, loaded.backends), columns=list(Transfer._fields))


def memory_plan(loaded: LoadedNetwork) -> "pd.DataFrame":
    import pandas as pd

    plan, producers = loaded.memory_plan, loaded.network.producers
    rows = [
        (life.name, producers[life.name].name, plan.offsets[life.name], life.nbytes, life.first, life.last)
        for life in plan.lifetimes
    ]
    table = pd.DataFrame(rows, columns=["tensor", "layer", "offset", "bytes", "first_step", "last_step"])
    table.attrs.update(arena_bytes=plan.size, peak_bytes=plan.peak)
    return table
