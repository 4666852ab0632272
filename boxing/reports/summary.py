"""What `print(plan)` shows: the totals, those of each source line, then the collectives, with repeats folded."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

from boxing.errors import short_line
from boxing.reports.facts import Facts, Transfer, shares_of
from boxing.reports.lines import costs_by_line
from boxing.wording import counted, duration, listed, numbers, percent, printable, size, table

FOLD_FROM = 6
"""Fewer collectives than this each get a line."""
MOST_LINES = 24
MOST_SOURCES = 8
LONGEST_NAME = 40


def headline(facts: Facts) -> str:
    totals = facts.totals
    before = f" ({facts.baseline.collectives:,} before optimising)" if facts.options.optimize else " (not optimised)"
    return printable(
        f"Plan for {facts.title}: {counted(totals.collectives, 'collective')}{before}, "
        f"{size(totals.bytes_received)} received ({size(totals.busiest)} by the busiest rank), "
        f"peak {size(facts.compilation.memory.peak_bytes)} a rank"
    )


def summary(facts: Facts) -> list[str]:
    folds = folded(facts.transfers)
    sources = [source for fold in folds for source in _shares(fold)]
    # Where a few rows each have a line of their own, the totals would only repeat them.
    repeats_rows = len(folds) == len(sources) == len(set(sources)) < FOLD_FROM
    totals = [] if repeats_rows else [*by_line(facts, MOST_SOURCES), ""]
    return [headline(facts), *totals, *_rows(folds), *map(printable, notes(facts))]


def by_line(facts: Facts, most: int) -> list[str]:
    """The lines that cause communication, those that receive most first."""
    costs = [(source, cost) for source, cost in costs_by_line(facts).items() if cost.collectives]
    rows = [["line", "received", "share", "collectives", "time", "mostly"]]
    for source, cost in costs[:most]:
        figures = size(cost.received), percent(cost.received, facts.totals.bytes_received), f"{cost.collectives:,}"
        rows.append([short_line(source), *figures, duration(cost.communication), cost.why])
    lines = table(rows, right=[1, 2, 3, 4])
    if rest := costs[most:]:
        lines.append(f" and {counted(len(rest), 'more line')}, {size(sum(cost.received for _, cost in rest))} in all")
    return lines


def shares_in_words(shares: dict[str, int]) -> str:
    whole = sum(shares.values())
    return listed((f"{short_line(source)} {percent(part, whole)}" for source, part in shares.items()), 2)


def folded(transfers: list[Transfer]) -> list[list[Transfer]]:
    """Collectives that one line of a loop causes again and again, together."""
    repeats: dict[Hashable, list[Transfer]] = defaultdict(list)
    for transfer in transfers:
        cause, changes = transfer.cause, frozenset(member.change for member in transfer.members)
        # Layers differ in the numbers in their names.
        likeness = transfer.op.pattern, cause.sources[:1], re.sub(r"\d+", "", cause.why), changes
        repeats[likeness if len(transfers) >= FOLD_FROM else transfer.number].append(transfer)
    return list(repeats.values())


def _bytes_of(repeats: list[Transfer]) -> int:
    return sum(transfer.bytes_received for transfer in repeats)


def _shares(repeats: list[Transfer]) -> dict[str, int]:
    return shares_of(member for transfer in repeats for member in transfer.members)


def _rows(folds: list[list[Transfer]]) -> list[str]:
    if not folds:
        return []
    largest = sorted(folds, key=_bytes_of, reverse=True)
    rows = [["#", "collective", "over", "received", "carries", "why"]]
    for repeats in folds if len(folds) < FOLD_FROM else largest[:MOST_LINES]:
        chief, shares = max(repeats, key=lambda transfer: transfer.bytes_received), _shares(repeats)
        kind = chief.kind if len(repeats) == 1 else f"{len(repeats):,} x {chief.kind}"
        where = f"{shares_in_words(shares)}:" if len(shares) > 1 else short_line(chief.cause.sources[0])
        why = f"{where} {_common_words([transfer.cause.why for transfer in repeats])}"
        if all(len(transfer.members) == 1 for transfer in repeats):
            label = _common_words([transfer.members[0].before.label for transfer in repeats])
            why = why.replace(f" {label} as (", " it as (")
        places = numbers([transfer.number for transfer in repeats]).partition(" (")[0]
        rows.append([places, kind, chief.over, size(_bytes_of(repeats)), _carried(repeats), why])
    lines = table(rows, right=[3])
    if rest := [transfer for repeats in largest[MOST_LINES:] for transfer in repeats]:
        lines.append(f" and {len(rest):,} smaller ones, {size(_bytes_of(rest))} in all, which plan.explain() lists")
    return lines


def _common_words(texts: list[str]) -> str:
    """The first text, with a star for each number in which the others differ."""
    parts = [re.split(r"(\d+)", text) for text in texts]
    alike = [each for each in parts if each[::2] == parts[0][::2]]
    return "".join(same[0] if len(set(same)) == 1 else "*" for same in zip(*alike))


def _carried(repeats: list[Transfer]) -> str:
    members = sorted((m for transfer in repeats for m in transfer.members), key=lambda member: -member.bytes_received)
    changes = list(dict.fromkeys(member.change for member in members))
    change = f": {changes[0]}" if len(changes) == 1 else ""
    if len(members) == len(repeats):
        name = common_name([member.name for member in members])
        ops = listed((member.after.label for member in members), 2)
        return _shortened(ops if name.endswith("...") and len(ops) < len(name) else name) + change
    return f"{len(members):,} tensors, fused{change}"


def common_name(names: list[str]) -> str:
    """One name for several tensors, with a star for the numbers in which layers differ."""
    if len(set(names)) == 1:
        return names[0]
    patterns = list(dict.fromkeys(re.sub(r"\d+", "*", name) for name in names))
    return f"{patterns[0]}, ..." if len(patterns) > 1 else patterns[0]


def _shortened(name: str) -> str:
    """An op's name starts it, and the end of a dotted path says most."""
    if len(name) <= LONGEST_NAME:
        return name
    start = name[: name.rfind(" ", 0, LONGEST_NAME // 2) + 1]
    end = name[len(start) + 2 - LONGEST_NAME :]
    parts = end.partition(".")[2]
    return f"{start}...{parts if '.' in parts else end[1:]}"


def _auto_layouts(facts: Facts) -> Iterator[str]:
    """A line for each tensor that was left to the compiler, or for its like in every layer."""
    alike = defaultdict(list)
    for choice in facts.compilation.auto:
        alike[re.sub(r"\d+", "*", choice.name), choice.layout, choice.next_best].append(choice)
    rows = [["chosen for", "layout", "next best", "which would cost"]]
    for (_, layout, other), same in list(alike.items())[:MOST_LINES]:
        extra = sum(choice.extra_seconds for choice in same)
        cost = "" if other is None else f"{duration(extra)} more" if extra > 1e-9 else "no more time"
        rows.append(
            [_shortened(common_name([choice.name for choice in same])), str(layout), str(other or "none"), cost]
        )
    if alike:
        yield f"Layouts chosen, for a predicted run of {duration(facts.timeline.seconds)}:"
        yield from table(rows)
    if len(alike) > MOST_LINES:
        yield f" and {len(alike) - MOST_LINES:,} more, which plan.layouts has"


def notes(facts: Facts) -> Iterator[str]:
    """The choices that the compiler made, and that the table doesn't show."""
    yield from _auto_layouts(facts)
    if chosen := facts.chosen_layouts:
        yield f"Output layouts chosen: {listed((f'{name} {layout}' for name, layout in chosen.items()), 6)}"
    if any(transfer.op.pattern.reduction == "avg" for transfer in facts.transfers):
        form = "scale each addend by 1/n, then sum" if facts.options.reduce_avg else "sum, then divide once by n"
        yield f"Averages {form} (reduce_avg={facts.options.reduce_avg})"
    members = (member for transfer in facts.transfers for member in transfer.members)
    replicating = (m.cause for m in members if " replicates " in m.cause.why and not m.cause.asked)
    if lines := listed(f"{cause.why.split()[0]} at {short_line(cause.sources[0])}" for cause in replicating):
        yield f"Split dims are replicated for {lines}"
