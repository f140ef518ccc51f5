"""The `nnkit` command. Each subcommand is a module with `HELP`, `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from nnkit.cli import compare
from nnkit.errors import NnkitError

COMMANDS = {"compare": compare}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="nnkit", description="Run a neural network on several backends.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.HELP, description=module.HELP))
    arguments = parser.parse_args(argv)
    try:
        return COMMANDS[arguments.command].run(arguments)
    except NnkitError as error:
        print(f"nnkit: {error}", file=sys.stderr)
        return 2
