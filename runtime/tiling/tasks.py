"""Turns one rank's steps into tasks: native calls whose rows can be done apart, and steps that stay whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from boxing.backends.calls import NativeCall
from boxing.backends.llvm.kernels import copy_call
from boxing.backends.llvm.strips import record_of
from boxing.backends.views import ABSOLUTE, View
from boxing.layouts.strided import Strided
from boxing.runtime.execution.memory import CACHE_LINE
from boxing.runtime.tiling import limits
from boxing.runtime.tiling.backlog import Access, merged
from boxing.runtime.tiling.native import BANDS, COLUMN, SCRATCH, Translation, overlap, translated
from boxing.schedule.fused import BYTE
from boxing.schedule.steps import PRIVATE, Compute, Copy, Ref, Space, Step, refs_of

OWN = Space("own", 0)
"""For small values that would be overwritten while a sweep waits to read them. Each run that waits has one."""
EXTRA_SPACES = SCRATCH, BANDS, OWN


class Task(NamedTuple):
    position: int | None
    """Of the step whose own call does it. With None, it is the native call at `record`."""
    accesses: Sequence[Access]
    record: int = 0
    rows: int = 1
    may_wait: bool = False


class Tasks:
    """Spaces are numbered by their place in `spaces`, and then in `EXTRA_SPACES`."""

    def __init__(self, steps: Sequence[Step], spaces: Sequence[Space]) -> None:
        self.numbers = {space: number for number, space in enumerate([*spaces, *EXTRA_SPACES])}
        self.sizes = dict.fromkeys(EXTRA_SPACES, 0)
        self.tasks: list[Task] = []
        self.calls: list[NativeCall] = []
        """They own the kernels' constants."""
        self._words: list[tuple[int, int]] = []
        found = [translated(step, *_reads_and_writes(step)) for step in steps]
        for position, each in enumerate(found):
            if each.calls is None:
                views = [(view, False) for view in each.reads] + [(view, True) for view in each.writes]
                self.tasks.append(Task(position, self._accesses(each, [(*pair, 0) for pair in views], 1)))
                continue
            for view in each.writes:
                if view.where.size:
                    self._make_room(view, position, found, steps)
            for call in each.calls:
                self._add(call, each)
        self.slots, self.offsets = np.array(self._words, np.int64).reshape(-1, 2).T.copy()
        """Each word of the calls' records is its slot's address plus its offset."""

    def accesses_of(self, refs: Iterable[Ref]) -> list[Access]:
        """As if they were written."""
        spans = [_span(ref) for ref in refs if ref.view.size and ref.space in self.numbers]
        return _joined(Access(self.numbers[space], low, high, 0, True) for space, low, high in spans)

    def _own(self, size: int) -> int:
        start = self.sizes[OWN]
        self.sizes[OWN] += _aligned(size)
        return start

    def _make_room(self, out: View, position: int, found: Sequence[Translation], steps: Sequence[Step]) -> None:
        """Size the extra space that a result lies in, or move a small temporary to OWN if only native calls use it."""
        maker = found[position]
        space, low, high = span = maker.span(out)
        if space in (SCRATCH, BANDS):
            self.sizes[space] = max(self.sizes[space], _aligned(high))
        if space == COLUMN:
            maker.starts[out.slot] = OWN, self._own(high)
        if space.kind != PRIVATE or not isinstance(step := steps[position], Compute):
            return
        is_whole = any(ref.view.size * ref.dtype.itemsize == high - low and ref.base == low for ref in step.outs)
        if not is_whole or high - low > limits.OPERAND_BYTES or _is_in_place(step, span):
            return
        if (readers := _readers(span, zip(steps[position + 1 :], found[position + 1 :]))) is not None:
            shift = self._own(high - low) - low
            for each, slot in [(maker, out.slot), *readers]:
                if each.starts[slot][0] == space:
                    each.starts[slot] = OWN, each.starts[slot][1] + shift

    def _add(self, call: NativeCall, found: Translation) -> None:
        assert call.rows is not None
        (place, strides, written), table = call.rows, list(call.table)
        count = 1 if place is None else table[place]
        assert isinstance(count, int)
        views = {at: view for at in strides if isinstance(view := table[at], View) and view.slot != ABSOLUTE}
        sizes = {at: high - low for at, view in views.items() for _, low, high in [found.span(view)]}
        # Arithmetic on columns is small, but would need all the rows of the sweeps that those come from.
        is_own = any(found.starts[view.slot][0] == OWN for at, view in views.items() if at in written)
        may_wait = count > 1 and (max(sizes.values()) >= limits.SWEEP_BYTES or is_own)
        small = min(limits.OPERAND_BYTES, max(sizes.values()) // 8) if may_wait else 0
        for at, view in views.items():
            if sizes[at] <= small and at not in written and found.starts[view.slot][0] != OWN:
                table[at] = views[at] = self._snapshot(view, found)
        accesses = self._accesses(found, [(view, at in written, strides[at]) for at, view in views.items()], count)
        self.tasks.append(Task(None, accesses, len(self._words), count, may_wait))
        self.calls.append(call)
        for word in record_of(call._replace(table=table)):
            if not isinstance(word, View):
                self._words.append((ABSOLUTE, word))
            elif word.slot == ABSOLUTE:
                self._words.append((ABSOLUTE, word.where.offset))
            else:
                space, start = found.starts[word.slot]
                self._words.append((self.numbers[space], start + word.where.offset))

    def _snapshot(self, view: View, found: Translation) -> View:
        """Add a task that copies an operand to OWN."""
        _, low, high = found.span(view)
        offset, slot = low - found.starts[view.slot][1], len(found.starts)
        found.starts.append((OWN, self._own(high - low) - offset))
        source = View(view.slot, BYTE, Strided.dense((high - low,), offset))
        copy = copy_call(source._replace(slot=slot), source)
        assert isinstance(copy, NativeCall) and copy.rows is not None
        self._add(copy._replace(rows=copy.rows._replace(length=None)), found)
        return view._replace(slot=slot)

    def _accesses(self, found: Translation, views: Iterable[tuple[View, bool, int]], rows: int) -> list[Access]:
        """Each view comes with whether it is written, and its stride. Rows that run backwards count as touching all."""
        return _joined(
            Access(self.numbers[space], low, high - (rows - 1) * max(stride, 0), max(stride, 0), writes)
            for view, writes, stride in views
            if view.where.size
            for space, low, high in [found.span(view)]
        )


def _aligned(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _reads_and_writes(step: Step) -> tuple[Sequence[Ref], Sequence[Ref]]:
    if isinstance(step, Compute):
        return step.args, step.outs
    return ((step.source,), (step.target,)) if isinstance(step, Copy) else (refs_of(step), refs_of(step))


def _is_in_place(step: Compute, span: tuple[Space, int, int]) -> bool:
    return any(ref.view.size and overlap(_span(ref), span) for ref in step.args)


def _span(ref: Ref) -> tuple[Space, int, int]:
    (low, high), size = ref.view.extent, ref.dtype.itemsize
    return ref.space, ref.base + low * size, ref.base + high * size


def _readers(
    span: tuple[Space, int, int], later: Iterable[tuple[Step, Translation]]
) -> list[tuple[Translation, int]] | None:
    """The slots by which later steps read these bytes until they are overwritten. None unless all can be moved."""
    space, readers, live = span[0], [], [span[1:]]
    for step, found in later:
        for view in found.reads:
            if view.where.size and any(overlap(read := found.span(view), (space, *each)) for each in live):
                if found.calls is None or live != [span[1:]] or read[1] < span[1] or read[2] > span[2]:
                    return None
                readers.append((found, view.slot))
        for ref in _reads_and_writes(step)[1]:
            _, low, high = written = _span(ref)
            if ref.view.size and any(overlap(written, (space, *each)) for each in live):
                is_in_place = isinstance(step, Compute) and _is_in_place(step, written)
                if is_in_place and found.calls is not None and written == span and live == [span[1:]]:
                    readers += [(found, slot) for slot, start in enumerate(found.starts) if start == span[:2]]
                    continue
                if is_in_place or not ref.view.is_contiguous:
                    return None
                parts = [part for start, stop in live for part in [(start, min(stop, low)), (max(start, high), stop)]]
                live = [(start, stop) for start, stop in parts if start < stop]
        if not live:
            break
    return readers


def _joined(accesses: Iterable[Access]) -> list[Access]:
    """Those of one kind, such as a stencil's reads, become one where less than a row lies between them."""
    spans = defaultdict(list)
    for space, low, high, stride, writes in accesses:
        spans[space, stride, writes].append((low, high))
    return [
        Access(space, *span, stride, writes)
        for (space, stride, writes), each in spans.items()
        for span in merged(each, stride)
    ]
