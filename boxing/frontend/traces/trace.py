"""The calls that are pending on one communicator, and how they come to run.

What runs, and when, depends only on the calls. Which results are kept depends on what the program still refers to,
where ranks may differ by a garbage collection, so a result is kept if any rank wants it.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from boxing.errors import RunError
from boxing.frontend.traces import agreement
from boxing.frontend.traces.building import Builder
from boxing.frontend.traces.loops import Loops
from boxing.frontend.traces.opening import THIN_CALLS, Watch, can_open, open_arrays
from boxing.frontend.traces.passes import Passes
from boxing.frontend.traces.plans import PlanCache, outputs_of, variant_of
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.snapshots import Snapshots
from boxing.frontend.traces.versions import SMALL, Entry, Outline, Version, outline_of, results_of, split_ancestors
from boxing.layouts import Layout
from boxing.plan import Plan
from boxing.runtime.execution.workspace import NESTED
from boxing.runtime.job import world
from boxing.runtime.job.team import mpi_team

MAX_PENDING = 4096
"""Calls. Most of them then run, though nothing has been read."""
LOOK_EVERY = 64
MAX_HELD_BYTES = 256 * 2**20
"""Of the data that pending calls have taken from outside."""
MAX_PASSED_OVER = 32
"""A read leaves at most this many calls pending that it has no use for."""


class Trace:
    def __init__(self, comm: world.Comm | None) -> None:
        self.comm, self.pending, self.snapshots = comm, list[Entry](), Snapshots()
        self._loops, self._plans, self._lock = Loops(), PlanCache(), threading.RLock()
        self.note_length = self._plans.churn.note_length
        self.watch, self._passed_over = Watch(), 0
        self.next_look = LOOK_EVERY
        """Call `look` when so many calls are pending."""
        self.first_runs = itertools.count()
        """Numbers the recordings of jitted functions."""
        self._held_bytes = 0
        self._pinned: set[Version] = set()
        self._running = self.has_failed = False

    def hold(self, count: int, settings: Settings) -> None:
        """Call this before taking in so many bytes, which pending calls may keep alive."""
        if self._held_bytes > MAX_HELD_BYTES:
            self._flush(results_of(self.pending), settings, eager=False)
            self._held_bytes = 0
        self._held_bytes += count

    def compute(self, targets: Iterable[Version], settings: Settings, eager: bool = False) -> None:
        """Collective, unless all are computed. With `eager`, calls that follow from theirs run in the same plan."""
        targets = list(targets)
        if wanted := {version for version in targets if version.is_pending}:
            self._flush(wanted, settings, eager)
        for version in targets:
            if version.error is not None:
                raise version.error.with_traceback(None)

    def look(self, settings: Settings) -> None:
        """Collective if the calls are too many, or NumPy would make the next ones sooner. They then run."""
        # Ranks may differ in work that an earlier read passed over.
        recent = self.pending[max(self._passed_over, len(self.pending) - THIN_CALLS) :]
        self.next_look = min(len(self.pending) + LOOK_EVERY, MAX_PENDING)
        if self.watch.before_run(recent) and can_open(settings):
            self._flush(results_of(self.pending[self._passed_over :]), settings, eager=False, opens=True)
        if len(self.pending) >= MAX_PENDING:
            self._flush(None, settings, eager=False, spare=MAX_PENDING // 4)

    def layout_of(self, version: Version, settings: Settings) -> Layout:
        """How it lies or will lie. It doesn't communicate, and holds even if this rank alone asks."""
        if version.layout is None:
            needed, entries = {version}, []
            for entry in reversed(self.pending):
                if not needed.isdisjoint(entry[3]):
                    needed.update(each for each in entry[1] if each.layout is None)
                    entries.append(entry)
            outline = outline_of(entries[::-1])
            for each in (version, *outline.inputs):
                if each.error is not None:
                    raise each.error.with_traceback(None)
            builder = Builder(outline, (), (), settings)
            for each in results_of(entries):
                if each.layout is None:
                    self.pin(each, *builder.layout_of(each))
        assert version.layout is not None
        return version.layout

    def pin(self, version: Version, layout: Layout, placed: bool) -> None:
        """Fix how a pending version will lie."""
        version.layout, version.placed = layout, placed
        self._pinned.add(version)

    def plan_of(self, targets: Collection[Version], settings: Settings) -> Plan:
        chosen, others = split_ancestors(self.pending, set(targets))
        outline = outline_of(chosen)
        kept = set(itertools.compress(outline.numbers, _wanted(outline, others))).union(targets)
        return variant_of(outline, (), kept, settings).runner.plan

    def _flush(
        self, targets: set[Version] | None, settings: Settings, eager: bool, spare: int = 0, opens: bool = False
    ) -> None:
        """None stands for all the results that are still wanted. About `spare` of the last calls stay pending."""
        with self._lock:
            if self._running:
                raise RunError(NESTED)
            if self.has_failed:
                self._spread_failures()
            entries = self.pending[:]
            chosen, others = (entries, []) if targets is None else _select(entries, targets, eager)
            outline, kept, digest = self._agree(chosen, others, settings, opens)
            if digest is None and targets is not None:
                # The ranks may differ only in work that this read doesn't need.
                chosen, others = split_ancestors(entries, set(targets))
                outline, kept, digest = self._agree(chosen, others, settings, opens)
            if digest is None and opens:
                # Only a read can tell whether the work in which they differ is needed.
                self.next_look = MAX_PENDING
                return
            if digest is None:
                raise agreement.explain_mismatch(outline, settings)
            left = [chosen]
            try:
                self._running = True
                self._run_stretches(outline, kept, digest, settings, spare, left)
            finally:
                self._running = False
                self.pending[: len(entries)] = [*itertools.chain.from_iterable(left), *others]
                self._passed_over = len(others)
                self.next_look = min(len(self.pending) + LOOK_EVERY, MAX_PENDING)
                self._held_bytes *= bool(self.pending)
                self._pinned = self._pinned and self._pinned & results_of(self.pending)
                self.snapshots.age()
            if self.watch.after_run(chosen, opens) and not spare and can_open(settings):
                open_arrays([version for version in outline.numbers if version in kept], settings)

    def _agree(
        self, chosen: Sequence[Entry], others: Sequence[Entry], settings: Settings, opens: bool = False
    ) -> tuple[Outline, set[Version], int | None]:
        """The versions that any rank wants kept, and the work's digest, or None if the ranks' work differs."""
        outline = outline_of(chosen)
        wanted: Any = _wanted(outline, others)
        if self.comm is None:
            return outline, set(itertools.compress(outline.numbers, wanted)), 0
        numbers, pinned = outline.numbers, self._pinned
        pins: Any = [(numbers[each], each.layout, each.placed) for each in pinned if each in numbers] if pinned else []
        mine = agreement.digest_of(outline, settings) ^ opens, bytes(wanted), pins, opens
        marks = [(number, agreement.stable_hash(layout)) for number, layout, _ in pins]
        if not agreement.all_agree(agreement.COMPUTING, hash((mine[0], *wanted, *sorted(marks))), settings):
            seen = settings.team.allgather(agreement.COMPUTING, mine, settings.timeout)
            if any(other[0] != mine[0] for other in seen):
                if not opens and any(other[3] for other in seen):
                    # Those ranks now record on, and have yet to come to this read.
                    return self._agree(chosen, others, settings)
                return outline, set(), None
            wanted, versions = map(any, zip(*[other[1] for other in seen])), list(numbers)
            for number, layout, placed in itertools.chain.from_iterable(other[2] for other in reversed(seen)):
                self.pin(versions[number], layout, placed)
        return outline, set(itertools.compress(numbers, wanted)), mine[0]

    def _run_stretches(
        self, whole: Outline, kept: set[Version], digest: int, settings: Settings, spare: int, left: list[Any]
    ) -> None:
        """`left` is kept up to date with the stretches that are still to run."""
        left[:] = self._loops.cut(whole.entries)
        if len(left) == 1 and not spare:
            self._run(whole, kept, digest, settings, left, None)
            return
        # The last passes wait: names still hold their temporaries, which the next pass will let go.
        lengths = itertools.accumulate(len(stretch) for stretch in reversed(left))
        waiting = min(sum(length <= spare for length in lengths), len(left) - 1)
        # A stretch keeps what later ones read. One that nothing needs is dropped.
        needed, keeps = set(kept), list[set[Version]]()
        for stretch in reversed(left):
            keeps.append(needed.intersection([version for entry in stretch for version in (*entry[1], *entry[3])]))
            if len(keeps) <= waiting or any(not needed.isdisjoint(entry[3]) for entry in reversed(stretch)):
                needed.update([version for entry in stretch for version in entry[1]])
        passes = Passes(kept, self._note_failure)
        try:
            while len(left) > waiting:
                self._run(outline_of(left[0]), keeps.pop(), hash((digest, len(left))), settings, left, passes)
        finally:
            passes.catch_up()

    def _note_failure(self) -> None:
        self.has_failed = True

    def _run(
        self,
        outline: Outline,
        kept: set[Version],
        digest: int,
        settings: Settings,
        left: list[Any],
        passes: Passes | None,
    ) -> None:
        outputs, inputs, parameters = outputs_of(outline, kept), outline.inputs, outline.parameters
        if not outputs:
            del left[0]
            return
        has_begun = False
        try:
            runner, feeds, placed = self._plans.variant(outline, kept, outputs, settings, left if passes else ())
            due = passes.due(runner, outputs, left) if passes else None
            runner.load()
            has_begun = True
            values = [each.whole if each.storage is None else each.storage for each in inputs]
            results = runner.run([(parameters if is_number else values)[at] for is_number, at in feeds], due)
            for version in inputs:
                if version not in kept:
                    version.storage = None
            for number, (version, storage) in enumerate(zip(outputs, results)):
                version.placed, version.checksum = placed[number], hash((digest, number))
                settle(version, storage, settings)
            del left[0]
        except BaseException as error:
            if has_begun and passes:
                passes.give_up()
            if has_begun or isinstance(error, Exception):
                self.has_failed = True
                for version in results_of(left.pop(0)):
                    version.error = error if isinstance(error, Exception) else RunError(INTERRUPTED)
            raise

    def _spread_failures(self) -> None:
        sound = []
        for entry in self.pending:
            if error := next((version.error for version in entry[1] if version.error is not None), None):
                for version in entry[3]:
                    version.error = error
            else:
                sound.append(entry)
        self.pending[:] = sound


INTERRUPTED = "the run that was to compute this array was interrupted. Make the array again."


def settle(version: Version, storage: Any, settings: Settings) -> None:
    """Give a version its value. The array of a small one that every rank has goes on in NumPy."""
    layout = storage.type.layout
    if version.type.size > SMALL or not settings.is_everywhere(layout):
        version.storage, version.layout = storage, layout
        return
    version.whole = next(iter(storage.buffers.values()))
    version.layout, version.placed, version.checksum = None, False, None
    if hasattr(owner := version.owner(), "__settle__"):
        owner.__settle__(version, layout)


def _wanted(outline: Outline, others: Sequence[Entry]) -> list[bool]:
    read = {version for entry in others for version in entry[1]}
    return [version.owner() is not None or version in read for version in outline.numbers]


def _select(entries: Sequence[Entry], targets: set[Version], eager: bool) -> tuple[Sequence[Entry], Sequence[Entry]]:
    needed = set(targets)
    chosen, others = split_ancestors(entries, needed)
    if others and eager:
        made = results_of(chosen)
        for _, inputs, _, results in others:
            # A reader of an old value would stop the write that replaces it from being done in place.
            if any(version in made or (version.overwritten and version in needed) for version in inputs):
                made.update(results)
        chosen, others = split_ancestors(entries, made)
    return (entries, []) if len(others) > MAX_PASSED_OVER else (chosen, others)


_traces: list[Trace] = []


def trace_of(comm: world.Comm | None) -> Trace:
    """Communicators of the same ranks share one, as do all simulations and a process that is alone."""
    for trace in _traces:
        if world.same_ranks(trace.comm, comm):
            return trace
    if comm is not None:
        # The user may free their own communicator.
        comm = world.mpi().COMM_WORLD if world.same_ranks(comm, world.mpi().COMM_WORLD) else mpi_team(comm).comm
    _traces.append(Trace(comm))
    return _traces[-1]
