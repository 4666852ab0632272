"""Run a script on several ranks, with the launcher that matches mpi4py's library. Only rank 0's output is shown."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from boxing.cli import launchers
from boxing.errors import ArgumentError
from boxing.runtime.job import blas


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=int, metavar="RANKS", help="default: one for each core")
    parser.add_argument("--explain", action="store_true", help="at the end, print each line's time and bytes")
    parser.add_argument("--html", metavar="FILE", help="write the page of the costliest plan")
    parser.add_argument("script", metavar="SCRIPT.py")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="for the script")


def run(arguments: argparse.Namespace) -> int:
    ranks = len(blas.own_cores()) if arguments.n is None else arguments.n
    if ranks < 1:
        raise ArgumentError(f"-n is {ranks}. Give 1 rank or more.")
    if not Path(arguments.script).is_file():
        raise ArgumentError(f"there is no file {arguments.script}. Give the script, and then its arguments.")
    if arguments.html and not Path(arguments.html).parent.is_dir():
        raise ArgumentError(f"there is no folder {Path(arguments.html).parent} for --html. Make it first.")
    options = ["explain" * arguments.explain, arguments.html or ""]
    command = [sys.executable, "-m", "boxing.cli.ranks", *options, arguments.script, *arguments.arguments]
    if ranks > 1:
        command = [*launchers.matching(), "-n", str(ranks), *command]
    # The launcher takes this process's place, and so its signals and its exit status.
    os.execv(command[0], command)
