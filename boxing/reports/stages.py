"""What each pass changed, and the program after any of them."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from boxing.cost.model import bytes_received
from boxing.errors import UnknownNameError, short_line
from boxing.ir import Program
from boxing.ir.program import format_program
from boxing.ir.structure import Boxing, To
from boxing.passes.pipeline import SWITCHES
from boxing.reports.facts import Facts
from boxing.schedule.collective import Wait, communicates
from boxing.wording import counted, listed, size


def stages_of(facts: Facts) -> dict[str, Program]:
    return facts.compilation.stages | {"final": facts.program}


def listing(facts: Facts, after: str) -> list[str]:
    stages = stages_of(facts)
    if not isinstance(after, str) or after not in stages:
        raise UnknownNameError(f"no pass named {after!r} ran for this plan. Choose from {', '.join(stages)}.")
    program = stages[after]
    return [f"{line}  # {short_line(node.source)}" for line, node in zip(format_program(program), program)]


def pass_table(facts: Facts) -> list[list[str]]:
    """A heading, and a row for each pass that ran, but for those that changed nothing and can't be disabled."""
    rows = [["pass", "ops", "boxings", "collectives", "received", "change"]]
    previous: Program | None = None
    routed = False
    for name, program in facts.compilation.stages.items():
        if program is previous and name not in SWITCHES:
            continue
        routed = routed or name == "route"
        kinds = Counter(type(node.op) for node in program)
        figures = [f"{kinds[To] + kinds[Boxing]:,}", "", ""]
        if routed:
            figures = ["", f"{sum(map(communicates, program)):,}", size(bytes_received(program))]
        change = "as written" if previous is None else _change(previous, program)
        rows.append([name, f"{len(program) - kinds[Wait]:,}", *figures, change])
        previous = program
    return rows


def _change(before: Program, after: Program) -> str:
    old, new = (Counter(node.op.name for node in p if not isinstance(node.op, Wait)) for p in (before, after))
    changes = [f"-{count:,} {name}" for name, count in (old - new).most_common()]
    changes += [f"+{count:,} {name}" for name, count in (new - old).most_common()]
    if _overlapped(after) > _overlapped(before):
        changes.append(f"other work runs during {counted(_overlapped(after), 'collective')}")
    if changes:
        return listed(changes, 5)
    old_ops, new_ops = ([node.op for node in p if not isinstance(node.op, Wait)] for p in (before, after))
    if old_ops != new_ops:
        return "ops moved or rewritten"
    return "layouts chosen" if _has_layouts(after) and not _has_layouts(before) else "nothing"


def _has_layouts(program: Program) -> bool:
    return all(hasattr(result, "layout") for node in program for result in node.results)


def _overlapped(program: Program) -> int:
    """Waits that don't come straight after their collective."""
    return sum(isinstance(node.op, Wait) and node.args != previous.results for previous, node in pairwise(program))
