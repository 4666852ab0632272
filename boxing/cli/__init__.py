"""The `boxing` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from boxing import __version__
from boxing.cli import calibrate, doctor, explain, reshard, run
from boxing.errors import BoxingError
from boxing.wording import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}. See {self.prog} --help.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="boxing", description="Run NumPy programs on many ranks, and see what they send and why.")
    parser.add_argument("--version", action="version", version=f"boxing {__version__}")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in run, explain, reshard, doctor, calibrate:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        if module is not run:
            command.add_argument(
                "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON instead of text"
            )
        command.set_defaults(run=module.run)
    return parser


def _parsed(words: list[str]) -> argparse.Namespace:
    """`explain` hands its script the words that are no options, wherever they stand, and all that follow `--`."""
    parser, cut = _parser(), words.index("--") if "--" in words else len(words)
    if next((word for word in words if not word.startswith("-")), None) != "explain":
        return parser.parse_args(words)
    arguments, others = parser.parse_known_args(words[:cut])
    if unknown := [word for word in others if word.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}. The script's own options go after --")
    arguments.arguments += [*others, *words[cut + 1 :]]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parsed(sys.argv[1:] if argv is None else list(argv))
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BoxingError as error:
        is_from_users_code = error.source.rpartition(":")[0] not in (sys.argv[0], "")
        message = str(error) if is_from_users_code else error.reason
        print(f"boxing: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return status
