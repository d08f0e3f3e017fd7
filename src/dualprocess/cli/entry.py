"""The entry point: from the command's name to its exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from ..common.errors import InputError, RunsFailed
from ..common.signals import Terminated, raise_on_sigterm
from .commands import COMMANDS

_RESUME = "Run the same command again to resume."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command = _parser().parse_args(arguments[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper):  # Tables hold signs such as ± and users' names.
        sys.stdout.reconfigure(errors="replace")
    os.environ["USE_HUB_KERNELS"] = "NO"  # Else transformers runs them for quantised models.
    try:
        with raise_on_sigterm():
            COMMANDS[command].run(command, arguments[1:])
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except RunsFailed as error:
        advice = "" if str(error).endswith(".") else ". Run the same command again to retry them."
        return _fail(f"error: {error}{advice}", 1)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _fail(f"error: {cause}. What was saved before is kept. {_RESUME}", 1)
    except KeyboardInterrupt as stop:
        return _fail(f"stopped. {_RESUME}", 143 if isinstance(stop, Terminated) else 130)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dualprocess",
        description="Embedding forgetting, and probes for in-context and in-weights learning.",
        epilog="dualprocess COMMAND --help lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=metadata.version("dualprocess"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser


def _fail(message: str, status: int) -> int:
    print(f"dualprocess: {message}", file=sys.stderr)
    return status
