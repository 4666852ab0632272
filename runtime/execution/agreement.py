"""Checks at load that every rank has the same plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from boxing.errors import RunError, short_line
from boxing.ir.digest import digest
from boxing.ir.program import format_program
from boxing.runtime.job.team import Team, group_ranks
from boxing.runtime.job.world import name_ranks
from boxing.schedule.compiled import Compiled

_EXCERPT = 60


class _Line(NamedTuple):
    exact: str
    """What must be equal."""
    shown: str
    source: str = ""
    """The user's line, whose path may differ between hosts."""


def require_agreement(plans: Sequence[Compiled], settings: Mapping[str, object], team: Team) -> None:
    """Collective: raise on every rank unless all have the same plans and settings."""
    mine = *(plan.identity.hex for plan in plans), digest((), settings).hex
    camps = list(group_ranks(team.allgather("loading a plan", mine)).values())
    if len(camps) == 1:
        return
    lines: list[_Line] = []
    if team.rank in (camps[0][0], camps[1][0]):
        digests = [*(plan.digest() for plan in plans), digest((), settings)]
        for program, each in zip([*(plan.program for plan in plans), ()], digests):
            lines += map(_Line, each.lines, format_program(program), [node.source for node in program])
            lines.append(_Line("", "the end of the plan"))
            lines += [_Line(text, text) for text in each.lines[len(program) :]]
    everyone = team.allgather("loading a plan", lines)
    pairs = zip_longest(everyone[camps[0][0]], everyone[camps[1][0]], fillvalue=_Line("nothing", "nothing"))
    first, second = next(pair for pair in pairs if pair[0].exact != pair[1].exact)
    shown = _shown(camps[0], first, second) + _shown(camps[1], second, first)
    raise RunError(
        f"the ranks are loading different plans ({' / '.join(map(name_ranks, camps))}). The first difference is:\n"
        f"{shown}Record the same graph on every rank, and pass whatever depends on the rank as an input."
    )


def _shown(ranks: list[int], line: _Line, other: _Line) -> str:
    text = line.shown
    if text == other.shown:
        # The short form leaves out what differs, such as the mesh.
        at = next(at for at, (mine, theirs) in enumerate(zip_longest(line.exact, other.exact)) if mine != theirs)
        text += f", with ...{line.exact[max(at - _EXCERPT, 0) : at + _EXCERPT]}..."
    if line.source:
        text += f"  ({short_line(line.source)})"
    return f"  {name_ranks(ranks)}: {text}\n"
