"""The `nnkit` command. Each module here that has `HELP`, `add_arguments` and `run` is a subcommand."""

import argparse
import importlib
import importlib.metadata
import os
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Sequence

from nnkit.cli import lab
from nnkit.errors import NnkitError, minding_resources
from nnkit.files import one_command


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nnkit", description="Run a neural network on several backends.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("nnkit"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if hasattr(module := importlib.import_module(f"{__name__}.{found.name}"), "HELP"):
            command = commands.add_parser(found.name, help=module.HELP, description=module.HELP)
            module.add_arguments(command)
            command.set_defaults(command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    whole = list(words)
    words, lab_flags = lab.split_flags(words) if words[:1] == ["lab"] else (words, [])
    arguments = build_parser().parse_args(words, argparse.Namespace(lab_flags=lab_flags, words=whole))
    try:
        with warnings.catch_warnings(), one_command(), minding_resources():
            warnings.showwarning = lambda message, *_, **__: print(f"nnkit: warning: {message}", file=sys.stderr)
            status = arguments.command(arguments)
            sys.stdout.flush()
            return status
    except NnkitError as error:
        print(f"nnkit: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return 141
    except Exception:  # Python's own status would be 1, which here means a fault
        traceback.print_exc()
        return 2
