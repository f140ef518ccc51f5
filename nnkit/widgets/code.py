"""Python that does what the controls describe. Every name from a user or a file goes through `repr`."""

import sys
from collections.abc import Iterable, Mapping

from nnkit.candidates.candidate import with_fallback
from nnkit.runtime import Config

_LINE = 100


def call(function: str, *arguments: str, brackets: str = "()") -> str:
    """On one line if it fits, or else with a line for each argument."""
    opening, closing = brackets[0], brackets[1]
    if len(flat := f"{function}{opening}{', '.join(arguments)}{closing}") <= _LINE and "\n" not in flat:
        return flat
    return f"{function}{opening}\n{indented(f'{argument},' for argument in arguments)}\n{closing}"


def imports(script: str) -> list[str]:
    """The lines that it needs above it."""
    return [*["import numpy as np"] * ("np.load(" in script), "import nnkit as nk", ""]


def indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for block in lines for line in block.split("\n"))


def of_config(config: Config) -> str:
    groups = [
        call("nk.BackendOptions", repr(group.backend_id), *(_keyword(*item) for item in dict(iter(group)).items()))
        for group in config.options
    ]
    stated = {
        "options": groups and f"[{', '.join(groups)}]",
        "pin": config.pin,
        "passes": config.passes and f"[{', '.join(map(_function, config.passes))}]",
        "after_layer": config.after_layer and _function(config.after_layer),
        "reduce_fp32_to_fp16": config.reduce_fp32_to_fp16,
    }
    return call("nk.Config", repr(list(config.backends)), *(f"{key}={text}" for key, text in stated.items() if text))


def of_candidate(config: Config) -> str:
    """Its first backend's id, where that says as much."""
    return repr(first) if config == with_fallback(first := config.backends[0]) else of_config(config)


def keywords(values: Mapping[str, object]) -> list[str]:
    """Those that are set."""
    return [f"{name}={value!r}" for name, value in values.items() if value]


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
