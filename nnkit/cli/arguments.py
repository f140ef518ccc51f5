"""The arguments that several subcommands take."""

import argparse
import re
import runpy
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from nnkit import examples, tasks
from nnkit.candidates.candidate import Candidate
from nnkit.data.arrays import bind_inputs
from nnkit.data.dataset import Dataset, file_digest
from nnkit.data.images import CHANNELS, RESIZES, SCALINGS
from nnkit.data.input_files import read_inputs
from nnkit.data.samples import PHOTOS
from nnkit.display.results import Report
from nnkit.errors import InputError, collecting_warnings, suggest
from nnkit.files import check_writable, expanded, protect
from nnkit.formats.loading import load
from nnkit.formats.saving import format_for
from nnkit.graph import Network
from nnkit.runtime import BackendOptions, Option, Runtime, Value
from nnkit.runtime.plugins.discovery import search_paths
from nnkit.runtime.plugins.dynamic import dynamic_backends
from nnkit.runtime.proxy.peer import TIMEOUT
from nnkit.runtime.proxy.remote import remote
from nnkit.tensor import Shape

TASKS = {name.lower(): getattr(tasks, name) for name in tasks.__all__ if name != "Task"}


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a .tflite or .onnx file (default: the built-in example)")
    parser.add_argument(
        "--shape", action="append", default=[], type=_shape, metavar="NAME=1,3,48,192", help="the shape of an input"
    )
    parser.add_argument("--signature", metavar="NAME", help="which of a TFLite file's signatures to load")
    parser.add_argument("--end-at", action="append", metavar="TENSOR", help="cut off what follows, as `outputs=` does")


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input", metavar="PATH", help="a photo; a .npy, .npz, .raw, .bin or .pb file; or a folder (default: random)"
    )
    add_preparation(parser)


def add_preparation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scaling", choices=SCALINGS, help="a photo's real values, as in --scaling=-1..1")
    parser.add_argument("--resize", choices=RESIZES, default=RESIZES[0], help="how a photo gets the input's size")
    parser.add_argument("--channels", choices=CHANNELS, default=CHANNELS[0], type=str.lower, help="their order")
    parser.add_argument("--preprocess", metavar="FILE.py:NAME", help="a function from a file's path to the input")


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASKS, type=str.lower, help="what the outputs mean (default: as they look)")
    parser.add_argument("--decode", metavar="FILE.py:NAME", help="a function from a raw head's outputs to its boxes")


def add_backends(parser: argparse.ArgumentParser, help: str) -> None:
    """`arguments.backends` becomes a list of ids, or None."""
    parser.add_argument("--backends", nargs="+", action=_Ids, metavar="ID", help=help)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--option",
        action="append",
        default=[],
        type=_option,
        metavar="BACKEND.NAME=VALUE",
        help="a backend's option; `nnkit backends` lists them",
    )


def add_runtime(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument("--plugins", action="append", metavar="DIR", help="a folder of plug-in backends")
    group = parser.add_argument_group("backends in other processes")
    group.add_argument("--isolated", action="store_true", help="run each plug-in in a child process")
    group.add_argument(
        "--remote",
        action="append",
        default=[],
        type=_named,
        metavar="[NAME=]USER@HOST",
        help="a machine to reach by ssh, whose backends are then GpuAcc@NAME and so on",
    )
    group.add_argument(
        "--remote-command",
        action="append",
        default=[],
        type=_named_command,
        metavar="[NAME=]COMMAND",
        help="the same by any command that starts Python there, as in 'phone=adb shell python3'",
    )
    group.add_argument("--remote-python", default="python3", metavar="PATH", help="for --remote (default: python3)")
    group.add_argument(
        "--remote-plugins", action="append", default=[], metavar="DIR", help="a folder of plug-ins to send there"
    )
    group.add_argument(
        "--timeout",
        type=float,
        default=TIMEOUT,
        metavar="SECONDS",
        help="how long such a backend may be silent before it counts as hung (default: %(default)s)",
    )


def add_candidates(parser: argparse.ArgumentParser) -> None:
    add_backends(parser, "the candidates, or where --quantized runs (default: all but LiteRT and its like)")
    parser.add_argument("--quantized", metavar="MODEL", help="another form of the model, to run in its place")
    parser.add_argument("--reference", default="CpuRef", metavar="ID", help="what to compare with (default: CpuRef)")


def add_details(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--details", action="store_true", help="also print the fallbacks, tolerances and devices")


def add_reports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", action="append", default=[], metavar="FILE", help="a report: .html or .json")


def form_of(arguments: argparse.Namespace) -> Network | None:
    if not arguments.quantized:
        return None
    return load(arguments.quantized, shapes=dict(arguments.shape), signature=arguments.signature)


def candidates_of(arguments: argparse.Namespace) -> list[Candidate]:
    form = form_of(arguments)
    return [Candidate(form, backend) for backend in arguments.backends or ["CpuRef"] * bool(form)]


def preparation_of(arguments: argparse.Namespace) -> dict[str, Any]:
    choices = {name: getattr(arguments, name) for name in ("scaling", "resize", "channels")}
    return choices | {"preprocess": _function(arguments.preprocess)}


def task_of(arguments: argparse.Namespace) -> tasks.Task | None:
    if not arguments.decode:
        return arguments.task and TASKS[arguments.task]()
    if arguments.task not in (None, "detection", "keypoints"):
        raise InputError("--decode is for the tasks detection and keypoints")
    return TASKS[arguments.task or "detection"](_function(arguments.decode))


def save_reports(result: Report, paths: Sequence[str], arguments: argparse.Namespace) -> None:
    """With the command, and the hash of each file that it names."""
    named = [vars(arguments).get(flag) for flag in ("model", "quantized", "input", "classes")]
    named += [(vars(arguments).get(flag) or "").rpartition(":")[0] for flag in ("preprocess", "decode")]
    files = [path for path in (*named, *vars(arguments).get("dump", ())) if paths and path and expanded(path).is_file()]
    result._invocation = {"Command": shlex.join(["nnkit", *arguments.words])}
    result._invocation |= {f"File {path}": file_digest(path) for path in files}
    for path in paths:
        result.save(path)
        print(f"Wrote {path}", file=sys.stderr)


def model_output(arguments: argparse.Namespace, ending: str) -> str:
    """Where a command writes its model, checked before the work."""
    stem = Path(getattr(arguments, "quantized", None) or arguments.model or "example").stem
    check_writable(path := arguments.output or f"{stem}_{ending}.tflite", format_for(path))
    if arguments.output and not arguments.model:
        protect(path, "no model was given, so that would be the built-in example")
    return path


def network_of(arguments: argparse.Namespace) -> Network:
    if not arguments.model:
        return examples.network()
    return load(arguments.model, shapes=dict(arguments.shape), signature=arguments.signature, outputs=arguments.end_at)


def inputs_of(arguments: argparse.Namespace, network: Network) -> Any:
    """None stands for seeded random data."""
    if arguments.input and (arguments.preprocess or expanded(arguments.input).suffix.lower() in PHOTOS):
        return Dataset([arguments.input], **preparation_of(arguments))[0]
    if arguments.input:
        choices = {"resize": arguments.resize, "channels": arguments.channels}
        return read_inputs(network, arguments.input, arguments.scaling, **choices)
    return None if arguments.model else bind_inputs(network, examples.sample())


def options_of(arguments: argparse.Namespace, declared: Mapping[str, Sequence[Option]]) -> list[BackendOptions]:
    """Each `--option`, in the type that its backend declares."""
    groups = []
    for backend_id, name, text in arguments.option:
        if backend_id not in declared:
            raise InputError(
                f"--option names {backend_id!r}, which is no backend here. {suggest(backend_id, declared)}"
            )
        if name not in (known := {option.name: option for option in declared[backend_id]}):
            raise InputError(f"{backend_id} has no option {name!r}. {suggest(name, known)}")
        groups.append(BackendOptions(backend_id).add(name, _typed(known[name], text)))
    return groups


@contextmanager
def runtime_of(arguments: argparse.Namespace, **defaults: Value) -> Iterator[Runtime]:
    """A runtime with the backends and options asked for. `defaults` go to every backend that declares them."""
    plugins = [] if arguments.isolated else arguments.plugins
    with ExitStack() as stack:
        blocks = [stack.enter_context(block) for block in _elsewhere(arguments)]
        declared = {}
        if arguments.option or defaults:
            # The runtime that is yielded gives the same warnings again.
            with collecting_warnings(), Runtime(dynamic_backends_path=plugins) as runtime:
                declared = runtime.declared_options()
        usual = (
            BackendOptions(backend_id, **{o.name: defaults[o.name] for o in options if o.name in defaults})
            for backend_id, options in declared.items()
        )
        with Runtime([*usual, *options_of(arguments, declared)], dynamic_backends_path=plugins) as runtime:
            for block in blocks:
                runtime.skipped.update(block.skipped)
            yield runtime


def _elsewhere(arguments: argparse.Namespace) -> Iterator[Any]:
    """The blocks that register backends in other processes."""
    if arguments.isolated:
        yield dynamic_backends(search_paths(arguments.plugins), isolated=True, timeout=arguments.timeout)
    if arguments.remote_plugins and not (arguments.remote or arguments.remote_command):
        raise InputError("--remote-plugins needs a machine to send them to: give --remote or --remote-command")
    reach = partial(remote, plugins=arguments.remote_plugins, timeout=arguments.timeout)
    yield from (reach(host, name=name, python=arguments.remote_python) for name, host in arguments.remote)
    yield from (reach(command=words, name=name) for name, words in arguments.remote_command)


def _function(named: str | None) -> Callable[..., Any] | None:
    if named is None:
        return None
    path, _, name = named.rpartition(":")
    if not expanded(path).is_file():
        raise InputError(f"{named!r} must be a Python file and a function in it, as in prepare.py:read")
    protect(path)
    if not callable(function := runpy.run_path(str(expanded(path))).get(name)):
        raise InputError(f"{path} has no function {name!r}")
    return function


class _Ids(argparse.Action):
    """Takes ids separated by spaces, by commas, or by both."""

    def __call__(self, parser: object, namespace: object, values: object, option_string: object = None) -> None:
        assert isinstance(values, list)
        setattr(namespace, self.dest, " ".join(values).replace(",", " ").split())


def _shape(text: str) -> tuple[str, Shape]:
    if not (match := re.fullmatch(r"(.+)=\s*[(\[]?([\d\s,x]+)[)\]]?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,3,48,192")
    return match[1].strip(), tuple(map(int, re.findall(r"\d+", match[2])))


def _named(text: str) -> tuple[str | None, str]:
    match = re.fullmatch(r"\s*([\w.:-]+)\s*=(.*)", text)
    return (match[1], match[2]) if match else (None, text)


def _named_command(text: str) -> tuple[str | None, list[str]]:
    name, command = _named(text)
    try:
        return name, shlex.split(command)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 'phone=adb shell python3': {error}") from None


def _option(text: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(r"([^.=@]+(?:@[^=]+)?)\.([^=]+)=(.*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like EthosnRef.EnableWinograd=true")
    return tuple(part.strip() for part in match.groups())


def _typed(option: Option, text: str) -> Value:
    flags = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}
    try:
        is_named = option.choices and not text.isdigit()
        value = flags[text.lower()] if option.type is bool else text if is_named else option.type(text)
    except (KeyError, ValueError):
        value = None
    if value is None or option.accept(value) is None:
        raise InputError(f"{option.name} takes {option.allowed}, not {text!r}")
    return value
