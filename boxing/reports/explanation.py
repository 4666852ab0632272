"""What `plan.explain()` shows: everything known about each collective, the memory and the passes."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache

from boxing.errors import BoundsError, short_line
from boxing.reports.facts import Facts, Member, Transfer
from boxing.reports.stages import pass_table
from boxing.reports.summary import common_name, folded, headline, notes
from boxing.reports.surprises import surprises
from boxing.schedule.collective import Pattern
from boxing.schedule.fused import step_name
from boxing.wording import counted, duration, numbers, size, table

MOST_MEMBERS = 8
MOST_AT_PEAK = 5
LONGEST_CODE = 200


def explanation(facts: Facts) -> Iterator[str]:
    timeline, totals, baseline = facts.timeline, facts.totals, facts.baseline
    yield headline(facts)
    hidden = totals.seconds - timeline.waiting
    yield (
        f"Predicted: {duration(timeline.seconds)} a run, with {duration(totals.seconds)} of communication, "
        f"of which {duration(hidden) if hidden > 1e-9 else 'none'} overlaps compute"
    )
    if facts.options.optimize:
        yield f"Before optimising: {size(baseline.bytes_received)} received, in {duration(baseline.seconds)}"
    yield from notes(facts)
    if found := surprises(facts):
        yield from ["", "Warnings"]
        yield from (f" {short_line(surprise.source)}: {surprise.message}" for surprise in found)
    for fold in folded(facts.transfers):
        same: dict[Hashable, list[Transfer]] = defaultdict(list)
        for transfer in fold:
            same[tuple(member.hop for member in transfer.members), transfer.op.unfused].append(transfer)
        for repeats in same.values():
            yield ""
            yield from _details(repeats, MOST_MEMBERS)
    yield ""
    yield from _memory(facts)
    yield from ["", "Passes"]
    yield from table(pass_table(facts), right=[1, 2, 3, 4])


def one_collective(facts: Facts, number: int) -> Iterator[str]:
    """With every tensor that it carries."""
    count = len(facts.transfers)
    if not isinstance(number, int) or not 1 <= number <= count:
        remedy = f"Give a number from 1 to {count}, as print(plan) shows them." if count else "This plan has none."
        raise BoundsError(f"there is no collective {number!r}. {remedy}")
    return _details([facts.transfers[number - 1]], None)


def code_at(source: str) -> str:
    """The text of the user's line, or nothing if its file is gone."""
    filename, _, line = source.rpartition(":")
    code = linecache.getline(filename, int(line)).strip() if line.isdecimal() else ""
    return code if len(code) <= LONGEST_CODE else code[:LONGEST_CODE] + "..."


@lru_cache(maxsize=256)
def groups_in_words(pattern: Pattern) -> str:
    groups = pattern.groups
    shown = " ".join(f"[{numbers(group)}]" for group in groups[:3])
    return f"{len(groups):,} of {counted(len(groups[0]), 'rank')}: {shown}{' ...' * (len(groups) > 3)}"


def _details(repeats: list[Transfer], most: int | None) -> Iterator[str]:
    first = repeats[0]
    times = f", {len(repeats):,} times; the first:" if len(repeats) > 1 else ""
    yield f"#{numbers([transfer.number for transfer in repeats])} {first.kind} over {first.over}{times}"
    rows = [
        ["groups", groups_in_words(first.op.pattern)],
        ["received", f"{size(first.bytes_received)} in all, {size(first.busiest)} by the busiest rank"],
        ["predicted", duration(first.seconds)],
    ]
    alike: dict[Hashable, list[Member]] = defaultdict(list)
    for at, member in enumerate(first.members):
        alike[(member.hop, member.cause.sources) if most else at].append(member)
    largest = sorted(alike.values(), key=lambda members: -members[0].bytes_received * len(members))
    shown = largest[:most]
    for members, following in zip(shown, [*shown[1:], None]):
        member, spec = members[0], members[0].hop.spec
        names = (
            member.name if len(members) == 1 else f"{common_name([m.name for m in members])}; each of {len(members):,}"
        )
        rows.append(
            ["tensor", f"{names}: {spec.dtype}{list(spec.shape)} {member.change}, {size(member.bytes_received)}"]
        )
        if following is None or following[0].cause != member.cause:
            origin = "asked for by a layout that you gave" if member.cause.asked else "inferred"
            rows.append(["why", f"{member.cause.why} ({origin})"])
            rows += [["line", f"{short_line(source)}  {code_at(source)}"] for source in member.cause.sources[:most]]
    if left := sum(map(len, largest[len(shown) :])):
        rows.append(["and", f"{counted(left, 'smaller tensor')}, which plan.explain({first.number}) lists"])
    if first.op.unfused:
        rows.append(["not fused", first.not_fused])
    yield from table(rows)


def _memory(facts: Facts) -> Iterator[str]:
    memory = facts.compilation.memory
    node = facts.program[memory.peak_index]
    yield f"Memory peaks at {size(memory.peak_bytes)} a rank, at {short_line(node.source)} {step_name(node.op)}"
    rows = [
        [size(held), facts.names.get(value, value.label), facts.type_text(value)]
        for value, held in memory.at_peak[:MOST_AT_PEAK]
    ]
    if rest := memory.at_peak[MOST_AT_PEAK:]:
        rows.append([size(sum(held for _, held in rest)), f"{len(rest):,} more", ""])
    yield from table(rows, right=[0])
