"""Run a script with no MPI, and show its plans' collectives, their causes and their costs."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from typing import Any

from boxing.cli.notation import add_topology_arguments, parse_bytes, topology_of
from boxing.cli.script import MODULE, Enough, Script
from boxing.compiler import compile
from boxing.errors import ArgumentError, BoxingError, GraphError, LimitError, RunError, UnknownNameError, short_line
from boxing.graph import Graph
from boxing.passes.memory.memory_limit import TooLarge
from boxing.passes.pipeline import SWITCHES
from boxing.plan import Plan
from boxing.reports.lines import costs_by_line
from boxing.wording import counted, duration, listed, printable, size, table

DEFAULT_RANKS = 4
MOST_PLANS = 12
_OPTIONS = ("optimize", "disable", "bucket_bytes", "memory_limit", "implicit", "reduce_avg", "reproducible")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="FILE.py[:NAME]",
        help="NAME is a graph, a plan or a function; by default the file's only graph, or else all that it runs",
    )
    parser.add_argument("arguments", nargs="*", metavar="ARGS", help="for the script; put -- before its options")
    parser.add_argument("-n", type=int, metavar="RANKS", help=f"the ranks to simulate; default {DEFAULT_RANKS}")
    parser.add_argument("--runs", type=int, default=1000, metavar="N", help="stop after so many runs; default 1000")
    parser.add_argument(
        "--plan", type=int, metavar="N", help="which of several to show; default the one that sends most"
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
    ranks = DEFAULT_RANKS if arguments.n is None else arguments.n
    if ranks < 1 or arguments.runs < 0:
        raise ArgumentError(f"-n is {ranks} and --runs is {arguments.runs}. Give 1 rank or more, and 0 runs or more.")
    file, _, name = arguments.target.rpartition(":")
    if not file or not name.isidentifier():
        file, name = arguments.target, ""
    script = Script(file, ranks, options, arguments.runs)
    runs, failure = _plans_of(script, name, arguments.arguments)
    plan = _chosen(runs, arguments.plan)
    if arguments.n is not None and (needed := int(plan.facts.ranks[-1]) + 1) > ranks:
        _note(f"the script's mesh has {needed} ranks, whatever -n is. To follow -n, size it by bx.world_size().")
    if arguments.html is not None:
        plan.to_html(arguments.html)
    if arguments.json or arguments.dot:
        print(plan.to_json() if arguments.json else plan.to_dot().rstrip())
    elif is_partial:
        print(plan.explain(arguments.collective, after=arguments.after))
    else:
        if runs.total() and (len(runs) > 1 or runs.total() > 1 or script.gathers):
            print(f"Predicted for {script}", end="\n\n")
        if len(runs) > 1:
            print(*_plan_table(runs, plan), "", sep="\n")
        print(plan if arguments.summary else plan.explain())
    if failure:
        raise failure
    return 0


def _note(text: str) -> None:
    print(f"boxing: {printable(' '.join(text.splitlines()))}", file=sys.stderr)


def _plans_of(script: Script, name: str, arguments: list[str]) -> tuple[Counter[Plan], BoxingError | None]:
    """Each plan with its number of runs, and the script's error if it failed after it had made some."""
    names, file, found, failure = vars(script.module), script.file, None, None
    try:
        with script.running(arguments):
            script.run_top_level()
            if name:
                found = _call_named(script, name)
            elif len(_graphs(names)) != 1:
                script.run_main_block()
    except (Enough, KeyboardInterrupt) as stop:
        if not script.runs:
            raise
        advice = " --runs sets the limit." if isinstance(stop, Enough) else ""
        _note(
            f"the script was stopped after {counted(script.runs.total(), 'run')}, so later plans are missing.{advice}"
        )
    except BoxingError as error:
        if not script.runs or (name and not script.runs.total()):
            raise
        if isinstance(error, LimitError | RunError) and not isinstance(error, TooLarge):
            _note(f"the script can't be simulated further, so later plans are missing. {error}")
        else:
            failure = error
    if name and found is None and name in names and not callable(names[name]):
        found = names[name]
    if isinstance(found, Plan) and script.options and found is names.get(name):
        raise ArgumentError(f"{file}:{name} is compiled already, so options can't apply. Name its graph.")
    if found is None and not script.runs and len(graphs := _graphs(names)) == 1:
        (found,) = graphs
    if isinstance(found, Graph | Plan):
        return Counter({found if isinstance(found, Plan) else compile(found, **script.options): 0}), failure
    if not script.runs:
        count = len(_graphs(names))
        has = f"has {count} graphs and compiles none" if count else "makes no graph and runs no plan"
        raise UnknownNameError(f"{file} {has}. {_choices(names, file)}")
    return script.runs, failure


def _call_named(script: Script, name: str) -> Graph | Plan | None:
    """None for a function that returns neither, but makes or runs plans."""
    found, before = _named(vars(script.module), name, script.file), script.runs.copy()
    found = found() if callable(found) else found
    if isinstance(found, Graph | Plan):
        return found
    if list(script.runs.items()) == list(before.items()):
        raise GraphError(
            f"{script.file}:{name} gives {type(found).__name__}, not a bx.Graph. "
            "Name a graph, or a function that returns one or runs plans.",
            "",
        )
    return None


def _by_cost(runs: Counter[Plan]) -> list[Plan]:
    def cost(plan: Plan) -> tuple[float, float]:
        times = max(runs[plan], 1)
        return times * plan.bytes_received, times * plan.predicted_run_seconds

    return sorted(runs, key=cost, reverse=True)


def _chosen(runs: Counter[Plan], number: int | None) -> Plan:
    if number is None:
        return _by_cost(runs)[0]
    if not 1 <= number <= len(runs):
        raise ArgumentError(
            f"--plan is {number}, but the script makes {counted(len(runs), 'plan')}. They count from 1."
        )
    return list(runs)[number - 1]


def _plan_table(runs: Counter[Plan], chosen: Plan) -> list[str]:
    shown, rows = {*_by_cost(runs)[:MOST_PLANS], chosen}, [["plan", "runs", "collectives", "received", "time", "lines"]]
    for number, plan in enumerate(runs, 1):
        if plan in shown:
            counts = (f"{count:,}" for count in (number, runs[plan], len(plan.collectives)))
            lines = listed(map(short_line, costs_by_line(plan.facts)))
            rows.append([*counts, size(plan.bytes_received), duration(plan.predicted_run_seconds), lines])
    rest = [f" and {counted(len(runs) - len(shown), 'cheaper plan')}"] if len(shown) < len(runs) else []
    choice = f"Plan {list(runs).index(chosen) + 1} follows, and --plan N shows another."
    return [f"{len(runs):,} plans, with the figures of one run. {choice}", *table(rows, right=range(5)), *rest]


def _named(names: dict[str, Any], name: str, file: str) -> Any:
    if name not in names:
        raise UnknownNameError(f"{file} defines no {name}. {_choices(names, file)}")
    return names[name]


def _graphs(names: dict[str, Any]) -> list[Graph]:
    return list({id(value): value for value in names.values() if isinstance(value, Graph)}.values())


def _choices(names: dict[str, Any], file: str) -> str:
    candidates = [
        name
        for name, value in names.items()
        if isinstance(value, Graph | Plan) or (callable(value) and getattr(value, "__module__", "") == MODULE)
    ]
    remedy = f"Write {file}:NAME, where NAME is a graph or a function that returns one"
    return f"{remedy}: it has {listed(candidates, 8)}." if candidates else f"{remedy}."
