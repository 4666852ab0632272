"""What `plan.explain()` shows: everything known about each collective, the memory and the passes."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache

from boxing.errors import BoundsError, short_line
from boxing.reports.facts import Facts, Member, Transfer
from boxing.reports.memory import GAPS, Held, peak_of, total
from boxing.reports.stages import pass_table
from boxing.reports.summary import by_line, common_name, folded, headline, notes, shares_in_words
from boxing.reports.surprises import surprises
from boxing.schedule.collective import Pattern
from boxing.schedule.fused import step_name
from boxing.wording import counted, duration, numbers, percent, size, table

MOST_MEMBERS = 8
MOST_SOURCES = 40
MOST_AT_PEAK = 6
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
    if len(facts.transfers) > 1 or any(len(transfer.shares) > 1 for transfer in facts.transfers):
        yield from ["", "Communication by line", *by_line(facts, MOST_SOURCES)]
    for fold in folded(facts.transfers):
        same: dict[Hashable, list[Transfer]] = defaultdict(list)
        for transfer in fold:
            same[tuple((m.hop, m.source) for m in transfer.members), transfer.op.unfused].append(transfer)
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
    if len(shares := first.shares) > 1:
        rows.append(["shares", shares_in_words(shares)])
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
            origin = "asked for" if member.cause.asked else "inferred"
            rows.append(["why", f"{member.cause.why} ({origin})"])
            rows += [["line", f"{short_line(source)}  {code_at(source)}"] for source in member.cause.sources[:most]]
    if left := sum(map(len, largest[len(shown) :])):
        rows.append(["and", f"{counted(left, 'smaller tensor')}, which plan.explain({first.number}) lists"])
    if first.op.unfused:
        rows.append(["not fused", first.not_fused])
    yield from table(rows)


def _memory(facts: Facts) -> Iterator[str]:
    peak = peak_of(facts)
    where = f"{short_line(peak.node.source)} {step_name(peak.node.op)}"
    yield f"Memory peaks at {size(peak.allocated)} a rank, at {where}"

    def figures(held: int) -> list[str]:
        return [size(held), percent(held, peak.allocated)]

    def contents(group: list[Held]) -> str:
        value = group[0].value
        largest = f"{facts.names.get(value, value.label)} {facts.type_text(value)}"
        return largest if len(group) == 1 else f"{len(group):,} tensors, the largest {largest}"

    rows = [[kind, *figures(total(group)), contents(group)] for kind, group in peak.by(lambda held: held.kind).items()]
    if gaps := peak.allocated - peak.in_use:
        rows.append(["unused", *figures(gaps), GAPS])
    kinds, lines = len(rows), list(peak.by(lambda held: held.source).items())
    rows += [[short_line(source), *figures(total(group)), contents(group)] for source, group in lines[:MOST_AT_PEAK]]
    if rest := lines[MOST_AT_PEAK:]:
        rows.append([counted(len(rest), "more line"), *figures(sum(total(group) for _, group in rest)), ""])
    aligned = table(rows, right=[1, 2])
    yield from [*aligned[:kinds], "By the line that made it", *aligned[kinds:]]
