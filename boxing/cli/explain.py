"""Compile a graph from a Python file, and show its collectives, their causes and their costs."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from boxing.cli.notation import add_topology_arguments, parse_bytes, topology_of
from boxing.compiler import compile
from boxing.errors import ArgumentError, BoxingError, GraphError, UnknownNameError
from boxing.files import read_bytes
from boxing.graph import Graph
from boxing.passes.pipeline import SWITCHES
from boxing.plan import Plan
from boxing.wording import listed

_MODULE = "__explained__"
"""The module name to run the file under. It is not __main__, so the file's own main block is skipped."""
_OPTIONS = ("optimize", "disable", "bucket_bytes", "memory_limit", "implicit", "reduce_avg", "reproducible")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="FILE.py[:NAME]",
        help="NAME is a graph or a plan, or a function that returns one; by default the file's only graph",
    )
    parser.add_argument("--html", metavar="FILE", help="write the interactive page too")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--summary", action="store_true", help="print only the totals and the table")
    view.add_argument("--collective", type=int, metavar="N", help="print only this collective, in full")
    view.add_argument("--after", metavar="PASS", help="print the IR after this pass")
    view.add_argument("--dot", action="store_true", help="print the graph for Graphviz")
    options = parser.add_argument_group("compile options")
    switch = argparse.BooleanOptionalAction
    options.add_argument("--optimize", action=switch, help="without it, each boxing is done where it is written")
    options.add_argument("--disable", action="extend", type=_names, metavar="PASS,...", help=", ".join(SWITCHES))
    options.add_argument("--bucket-bytes", type=parse_bytes, metavar="SIZE", help="cap on a fused buffer, as 4MiB")
    options.add_argument("--memory-limit", type=parse_bytes, metavar="SIZE", help="for each rank")
    options.add_argument("--implicit", choices=["allow", "warn", "error"], help="on communication not asked for")
    options.add_argument("--reduce-avg", action=switch, help="scale by 1/n and then sum, or sum and then divide")
    options.add_argument("--reproducible", action=switch, help="add in rank order")
    add_topology_arguments(parser)


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def run(arguments: argparse.Namespace) -> int:
    is_partial = arguments.collective is not None or arguments.after is not None
    if arguments.json and (arguments.summary or arguments.dot or is_partial):
        raise ArgumentError("--json prints the whole plan. Leave out --summary, --collective, --after and --dot.")
    given = {name: getattr(arguments, name) for name in _OPTIONS} | {"topology": topology_of(arguments)}
    options = {name: value for name, value in given.items() if value is not None}
    found = _load(arguments.target)
    if isinstance(found, Plan) and options:
        raise ArgumentError(f"{arguments.target} is compiled already, so options can't apply. Name its graph.")
    plan = found if isinstance(found, Plan) else compile(found, **options)
    if arguments.html is not None:
        plan.to_html(arguments.html)
    if arguments.json or arguments.dot:
        print(plan.to_json() if arguments.json else plan.to_dot().rstrip())
    else:
        print(plan if arguments.summary else plan.explain(arguments.collective, after=arguments.after))
    return 0


def _load(target: str) -> Graph | Plan:
    """Runs the file as Python would, but what it prints goes to stderr, out of the report's way."""
    file, _, name = target.rpartition(":")
    if not file or not name.isidentifier():
        file, name = target, ""
    read_bytes(file)
    sys.path.insert(0, str(Path(file).resolve().parent))
    argv, sys.argv = sys.argv, [file]
    try:
        with redirect_stdout(sys.stderr):
            names = runpy.run_path(file, run_name=_MODULE)
            found = _named(names, name, file) if name else _only_graph(names, file)
            found = found() if callable(found) else found
    except BoxingError:
        raise
    except (Exception, SystemExit) as error:
        lines = [f"{file}:{at.lineno}" for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
        raise GraphError(f"{type(error).__name__}: {error}", lines[-1] if lines else "") from error
    finally:
        sys.argv = argv
    if not isinstance(found, Graph | Plan):
        raise GraphError(
            f"{target} gives {type(found).__name__}, not a bx.Graph. Name a graph, or a function that returns one."
        )
    return found


def _named(names: dict[str, Any], name: str, file: str) -> Any:
    if name not in names:
        raise UnknownNameError(f"{file} defines no {name}. {_choices(names, file)}")
    return names[name]


def _only_graph(names: dict[str, Any], file: str) -> Graph:
    graphs = {id(value): value for value in names.values() if isinstance(value, Graph)}
    if len(graphs) != 1:
        raise UnknownNameError(f"{file} has {len(graphs) or 'no'} graphs at its top level. {_choices(names, file)}")
    return next(iter(graphs.values()))


def _choices(names: dict[str, Any], file: str) -> str:
    candidates = [
        name
        for name, value in names.items()
        if isinstance(value, Graph | Plan) or (callable(value) and getattr(value, "__module__", "") == _MODULE)
    ]
    remedy = f"Write {file}:NAME, where NAME is a graph or a function that returns one"
    return f"{remedy}: it has {listed(candidates, 8)}." if candidates else f"{remedy}."
