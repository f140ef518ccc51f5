"""Python that does what the controls describe. Every name from a user or a file goes through `repr`."""

import re
import sys
from collections.abc import Iterable, Mapping

from nnkit.candidates.candidate import with_fallback
from nnkit.runtime import Config

_LINE = 100
_GIVEN = re.compile(r"^(\w+) = <(.+) at (\d+)>\n", re.MULTILINE)
_TEXT_OR_VARIABLE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|#.*|(?<![\w.])\w+(?![\w=])""")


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
    """Stands for something that the user passed in, until `for_notebook` gives it a name."""
    return f"{variable} = <{what} at {id(value)}>"


def names_of(identity: int) -> list[str]:
    """The notebook's variables that hold that very object now."""
    return [name for name, held in _notebook().items() if id(held) == identity and name[0] != "_"]


def for_notebook(script: str) -> str:
    """Reads each given object from a variable that holds it, or else from one that is not set, and rebinds neither."""
    read, notes = {}, []
    for variable, what, identity in _GIVEN.findall(script):
        names = names_of(int(identity))
        read[variable] = variable if variable in names else names[0] if names else _unset(variable)
        notes += [f"# Set {read[variable]} to {what} that the workbench was given.\n"] * (not names)
    renamed = {name: f"{name}_" for name in read.values()} | read
    imported, _, body = _GIVEN.sub("", script).partition("\n\n")
    body = _TEXT_OR_VARIABLE.sub(lambda found: renamed.get(found[0], found[0]), body)
    return f"{imported}\n\n{''.join(notes)}{body}"


def _notebook() -> dict[str, object]:
    return dict(vars(sys.modules["__main__"]))


def _unset(name: str) -> str:
    return _unset(f"given_{name}") if name in _notebook() else name


def _function(function: object) -> str:
    return getattr(function, "__name__", repr(function))


def _keyword(name: str, value: object) -> str:
    return f"{name}={value!r}" if name.isidentifier() else f"**{ {name: value}!r}"
