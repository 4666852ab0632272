"""`bx.monitor`: which plans lazy arrays and jitted functions ran, and what each line of code cost."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

from boxing.errors import short_line
from boxing.plan import Plan
from boxing.reports.lines import LineCost
from boxing.wording import counted, printable, size

SHOWN_LINES = 20


class Runnable(Protocol):
    @property
    def plan(self) -> Plan: ...

    def costs(self) -> dict[str, LineCost]: ...


@dataclass
class _Line:
    seconds: float = 0
    calls: int = 0
    received: float = 0
    why: str = ""


class Monitor:
    """Records the runs made inside its `with` block. Work that is still pending at the end is not among them."""

    def __init__(self) -> None:
        self.compiled = 0
        """How many of the runs had to compile their plan."""
        self._runs: list[Runnable] = []
        self._totals: defaultdict[Runnable, _Line] = defaultdict(_Line)
        self._gathers: defaultdict[str, _Line] = defaultdict(_Line)

    def __enter__(self) -> Monitor:
        active.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active.remove(self)

    @property
    def plans(self) -> list[Plan]:
        """The plan of every run, in order."""
        return [each.plan for each in self._runs]

    def note_run(self, runnable: Runnable, compiled: bool, seconds: float) -> None:
        self._runs.append(runnable)
        self.compiled += compiled
        total = self._totals[runnable]
        total.calls, total.seconds = total.calls + 1, total.seconds + seconds

    def note_time(self, runnable: Runnable, seconds: float) -> None:
        self._totals[runnable].seconds += seconds

    def note_gather(self, source: str, why: str, received: int, seconds: float) -> None:
        line = self._gathers[source]
        line.seconds, line.calls, line.received = line.seconds + seconds, line.calls + 1, line.received + received
        line.why = why

    def costliest(self) -> Plan | None:
        return max(self._totals.items(), key=lambda item: item[1].seconds)[0].plan if self._totals else None

    def _lines(self) -> dict[str, _Line]:
        """A plan's measured time is shared among its lines as the cost model would share it."""
        lines = defaultdict(_Line, {source: _Line(**vars(line)) for source, line in self._gathers.items()})
        for runnable, total in self._totals.items():
            costs = runnable.costs()
            predicted = sum(cost.seconds for cost in costs.values())
            for source, cost in costs.items():
                line = lines[source]
                line.seconds += total.seconds * (cost.seconds / predicted if predicted else 1 / len(costs))
                line.calls += total.calls
                line.received += total.calls * cost.received
                line.why = line.why or cost.why
        return lines

    def __str__(self) -> str:
        lines = sorted(self._lines().items(), key=lambda item: -item[1].seconds)
        seconds, received = sum(line.seconds for _, line in lines), sum(line.received for _, line in lines)
        shown = [item for rank, item in enumerate(lines) if rank < SHOWN_LINES or item[1].received]
        rows = [("line", "time", "calls", "received", "why")] + [
            (
                short_line(source),
                f"{1000 * each.seconds:,.1f} ms",
                f"{each.calls:,}",
                size(int(each.received)),
                each.why,
            )
            for source, each in shown
        ]
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        text = [
            f"{counted(len(self._runs), 'run')}, {counted(self.compiled, 'plan')} compiled: "
            f"{1000 * seconds:,.1f} ms, {size(round(received))} received"
        ]
        for first, *figures, why in rows if shown else []:
            cells = [first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(figures, widths[1:])), why]
            text.append(printable("  ".join(cells).rstrip()))
        if len(shown) < len(lines):
            text.append(f"and {counted(len(lines) - len(shown), 'cheaper line')}, which received nothing")
        return "\n".join(text)

    __repr__ = __str__


active: list[Monitor] = []


def monitor() -> Monitor:
    """`with bx.monitor() as m:` records the runs of lazy arrays and jitted functions."""
    return Monitor()
