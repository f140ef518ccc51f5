"""`nk.Dump`."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from nnkit.errors import InputError

LAYOUTS = ("channels_last", "channels_first")


@dataclass(frozen=True, eq=False)
class Dump:
    """Tensors from a device, as a candidate for `nk.compare`. Their dict or path alone will do, if it is unambiguous.

    `source` is a dict, a `.npz` file, or a folder of `.raw`, `.bin`, `.npy` or `.pb` files. `names` maps the dump's
    names to the network's, and may be a JSON file. `layout` says where the dump's images have their channels.
    """

    source: Mapping[str, Any] | str | os.PathLike[str]
    _: KW_ONLY
    names: Mapping[str, str] | str | os.PathLike[str] | None = None
    layout: Literal["channels_last", "channels_first"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.source, Mapping | str | os.PathLike):
            raise InputError(f"A dump is a dict of arrays, a file or a folder, not {type(self.source).__name__}")
        if self.layout not in (None, *LAYOUTS):
            raise InputError(f"A dump's layout is {' or '.join(map(repr, LAYOUTS))}, not {self.layout!r}")
