"""Python that does what the controls describe. Every name from a user or a file goes through `repr`."""

import sys
from collections.abc import Iterable

from nnkit.runtime import Config

_LINE = 100
_IMPORTS = {
    "read_inputs(": "from nnkit.data.input_files import read_inputs",
}


def call(function: str, *arguments: str, indent: int = 0) -> str:
    """On one line if it fits, or else with a line for each argument."""
    if len(flat := f"{function}({', '.join(arguments)})") + indent <= _LINE and "\n" not in flat:
        return flat
    return f"{function}(\n{indented(f'{argument},' for argument in arguments)}\n)"


def imports(script: str) -> list[str]:
    """The lines that it needs above it."""
    inner = [line for sign, line in _IMPORTS.items() if sign in script]
    return [*["import numpy as np"] * ("np.load(" in script), "import nnkit as nk", *inner, ""]


def indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for block in lines for line in block.split("\n"))


def of_config(config: Config) -> str:
    groups = [
        call("nk.BackendOptions", repr(group.backend_id), *(_keyword(*item) for item in dict(iter(group)).items()))
        for group in config.options
    ]
    keywords = {
        "options": groups and f"[{', '.join(groups)}]",
        "pin": config.pin,
        "passes": config.passes and f"[{', '.join(map(_function, config.passes))}]",
        "after_layer": config.after_layer and _function(config.after_layer),
        "reduce_fp32_to_fp16": config.reduce_fp32_to_fp16,
    }
    return call("nk.Config", repr(list(config.backends)), *(f"{key}={text}" for key, text in keywords.items() if text))


def of_object(variable: str, value: object, what: str) -> str:
    """Binds `variable` to something that the user passed in, by the name that it has in their notebook."""
    names = [name for name, held in list(vars(sys.modules["__main__"]).items()) if held is value and name[0] != "_"]
    if names and variable not in names:
        return f"{variable} = {names[0]}"
    return f"# {variable} is {what} that the workbench was given."


def _function(function: object) -> str:
    return getattr(function, "__name__", repr(function))


def _keyword(name: str, value: object) -> str:
    return f"{name}={value!r}" if name.isidentifier() else f"**{ {name: value}!r}"
