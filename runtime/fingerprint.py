"""Checks at load that every rank has the same plan."""

from __future__ import annotations

import hashlib
from itertools import zip_longest

from boxing.errors import RunError, short_line
from boxing.ir.program import format_program
from boxing.runtime.team import Team, group_ranks
from boxing.runtime.world import name_ranks
from boxing.schedule.compiled import Compiled

Line = tuple[str, str]
"""What must be equal, and the user's line that it came from, whose path may differ between hosts."""


def describe(compiled: Compiled) -> list[Line]:
    lines = []
    for text, node in zip(format_program(compiled.program), compiled.program):
        # A layout's own text shortens a long list of sizes.
        cuts = [split.pieces for value in node.results for split in value.layout.splits if len(split.pieces or ()) > 8]
        lines.append((f"{text} {cuts}" if cuts else text, node.source))
    options = {name: value for name, value in vars(compiled).items() if isinstance(value, bool | int | str)}
    return [*lines, ("the end of the plan", ""), *((f"{name}={value!r}", "") for name, value in options.items())]


def require_agreement(lines: list[Line], team: Team) -> None:
    """Collective: raise on every rank unless all have the same lines."""
    digest = hashlib.sha256("\n".join(text for text, _ in lines).encode(errors="replace")).digest()
    camps = list(group_ranks(team.allgather("loading a plan", digest)).values())
    if len(camps) == 1:
        return
    everyone = team.allgather("loading a plan", lines if any(team.rank == camp[0] for camp in camps[:2]) else [])
    pairs = zip_longest(everyone[camps[0][0]], everyone[camps[1][0]], fillvalue=("nothing", ""))
    difference = next(pair for pair in pairs if pair[0][0] != pair[1][0])
    shown = "".join(
        f"  {name_ranks(camp)}: {text}" + f"  ({short_line(source)})" * bool(source) + "\n"
        for camp, (text, source) in zip(camps, difference)
    )
    raise RunError(
        f"the ranks are loading different plans ({' / '.join(map(name_ranks, camps))}). The first difference is:\n"
        f"{shown}Record the same graph on every rank, and pass whatever depends on the rank as an input."
    )
