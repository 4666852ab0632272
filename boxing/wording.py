"""Numbers, names and tables as people read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise


def size(count: float) -> str:
    """As `512 B`, `1.5 MiB` or `128 KiB`."""
    if count < 1024:
        return f"{count:.0f} B"
    for unit in ("KiB", "MiB", "GiB", "TiB", "PiB"):  # noqa: B007
        count /= 1024
        if count < 1023.5:
            break
    return f"{count:.1f} {unit}" if count < 99.95 else f"{count:.0f} {unit}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.1f} {unit}" if seconds * scale < 99.95 else f"{seconds * scale:,.0f} {unit}"


def percent(part: float, whole: float) -> str:
    """Only nothing is 0%, and only everything is 100%."""
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 3) -> str:
    """The different items, cut short after `most`."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) <= most + 1:
        return ", ".join(distinct)
    return f"{', '.join(distinct[:most])} and {len(distinct) - most:,} more"


def numbers(values: Sequence[int]) -> str:
    """As `3, 4`, `1-4, 7` or, for a long even run, `0, 2, ..., 62`."""
    runs = [[value for _, value in run] for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0])]
    parts = [part for run in runs for part in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run))]
    if len(parts) <= 4:
        return ", ".join(parts)
    if len({b - a for a, b in pairwise(values)}) == 1:
        return f"{values[0]}, {values[1]}, ..., {values[-1]}"
    return ", ".join(parts) if len(parts) <= 6 else f"{parts[0]}, {parts[1]}, ... ({len(values):,} in all)"


def printable(text: str) -> str:
    """With line breaks and terminal codes spelled out, so that a name can't forge a line of a report."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Aligned lines. The columns in `right` hold numbers."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    align = dict.fromkeys(right, str.rjust)
    padded = ([align.get(at, str.ljust)(cell, widths[at]) for at, cell in enumerate(row)] for row in cells)
    return [f" {'  '.join(row)}".rstrip() for row in padded]


class Text(str):
    """Lines that a prompt or a notebook shows as they are, without quotes."""

    @staticmethod
    def of(lines: Iterable[str]) -> Text:
        return Text("\n".join(map(printable, lines)))

    def __repr__(self) -> str:
        return str(self)
