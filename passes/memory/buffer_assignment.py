"""Which values share memory, decided once for all ranks: views, results in place, variables and buckets."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from boxing.cost.model import aliasing_of
from boxing.ir import Node, Value
from boxing.ir.spec import Shape
from boxing.ir.structure import Assign, Constant, Input, Output, Variable
from boxing.layouts import Layout
from boxing.layouts.volumes import held
from boxing.passes.memory.arena import CACHE_LINE
from boxing.passes.scheduling.pipelining import is_pipelined
from boxing.schedule.collective import Collective, Wait
from boxing.schedule.compiled import Compiled

_SOURCES_SIDE_BY_SIDE = ("all_reduce", "all_gather", "reduce", "broadcast")
_RESULTS_SIDE_BY_SIDE = ("all_reduce", "reduce_scatter", "reduce", "broadcast")


@dataclass(eq=False, slots=True)
class Slot:
    """The dense memory of `value` on each rank, which its views and the results that overwrite it share."""

    value: Value
    start: int
    """A node's index, or -1 for what is there before a run."""
    end: int
    last_written: int
    between_runs: bool = False
    variable: str | None = None
    host_shared: bool = False
    """One copy serves all of a group's ranks on a host."""


def travel_order(node: Node) -> list[int]:
    """A collective's members in an order that aligns them with no padding: widest elements first, odd sizes last."""
    keys = [(-arg.dtype.itemsize, -math.gcd(arg.shard_bytes, CACHE_LINE)) for arg in node.args]
    return sorted(range(len(keys)), key=keys.__getitem__)


@lru_cache(maxsize=4096)
def _equally_large(layout: Layout, shape: Shape, other: Layout, other_shape: Shape) -> bool:
    return layout.mesh == other.mesh and np.array_equal(held(layout, shape), held(other, other_shape))


class Slots:
    """The slots of a program. The results of the `host_shared` collectives are never overwritten."""

    def __init__(self, compiled: Compiled, host_shared: Collection[Node] = ()) -> None:
        self.program = compiled.program
        self.of: dict[Value, Slot] = {}
        self.views: set[Value] = set()
        self.whole: set[Value] = set()
        """The values that fill their slots, in C order."""
        self.waits: dict[int, int] = {}
        """From each collective's index to its Wait's."""
        self.releases: dict[int, int] = {}
        """For a pipeline's hand-overs, the later node up to which the sender keeps its data."""
        self.copies: dict[Node, Value] = {}
        """The sinks that first copy their argument, each with the copy."""
        self.final_copies: list[tuple[Node, str, Value]] = []
        """The assignments that are made at the end of a run."""
        self.variables: dict[str, Value] = {}
        self.last_in_place: dict[Value, Value] = {}
        """For a value that may be overwritten, the last of the results that may follow one another in its memory."""

        # A root is a value that is not a view.
        self._root: dict[Value, Value] = {}
        self._start: dict[Value, int] = {}
        self._end: dict[Value, int] = {}
        self._edges: dict[Value, Input | Constant] = {}
        self._host_shared = {result for node in host_shared for result in node.results}
        self._outputs: list[tuple[int, Node]] = []
        self._assigns: list[tuple[Node, str, Value]] = []
        self._overwrites: dict[Value, Value] = {}
        self._homes: dict[Value, str] = {}
        self._undisturbed: dict[int, set[Value]] = {}
        """For each collective, the sources that nothing else reads while it is under way."""

        self._trace_lifetimes()
        self._choose_overwrites(self._in_place_results() if compiled.in_place else {})
        self._make_slots()
        self._keep_outputs()
        self.blocks = self._side_by_side()
        """The slots that are not variables. Those of one block lie side by side."""

    def root_of(self, value: Value) -> Value:
        """The value that this is a view of, or itself."""
        return self._root[value]

    def uses_up(self, index: int, source: Value) -> bool:
        """Whether the collective at `index` is the last to read this source's slot, from its start on."""
        return self._root[source] in self._undisturbed[index] and self.of[source].end == self.waits[index]

    def _new_root(self, value: Value, index: int) -> Value:
        self._root[value] = value
        self._start[value] = self._end[value] = index
        self.whole.add(value)
        return value

    def _trace_lifetimes(self) -> None:
        root, end, last = self._root, self._end, len(self.program)
        assigned = {node.op.key for node in self.program if isinstance(node.op, Assign)}
        strided: set[Value] = set()
        kept = []
        for index, node in enumerate(self.program):
            op, args = node.op, node.args
            for arg in args:
                end[root[arg]] = index
            if isinstance(op, (Input, Constant)):
                value = self._new_root(node.results[0], -1)
                self._edges[value] = op
                if isinstance(op, Variable):
                    self.variables[op.key] = value
                if isinstance(op, Constant) or not (op.key in assigned if isinstance(op, Variable) else op.donate):
                    kept.append(value)
            elif isinstance(op, Wait):
                started = self._start[args[0]]
                self.waits[started] = index
                readers = Counter(root[value] for value in self.program[started].args)
                self._undisturbed[started] = {v for v, count in readers.items() if count == 1 and end[v] == started}
                for value in self.program[started].args + self.program[started].results:
                    end[root[value]] = index
            elif isinstance(op, Output):
                self._outputs.append((index, node))
                if args[0] in self.whole and root[args[0]] not in self._edges:
                    kept.append(root[args[0]])
            elif isinstance(op, Assign):
                kept.append(self._trace_assign(index, node, op.key, assigned))
            elif (
                len(args) == 1
                and (aliasing := aliasing_of(node))
                and not (aliasing.needs_contiguous and args[0] in strided)
            ):
                (arg,), (view,) = args, node.results
                root[view] = root[arg]
                self.views.add(view)
                if arg in strided or not aliasing.keeps_contiguous:
                    strided.add(view)
                elif arg in self.whole and _equally_large(arg.layout, arg.shape, view.layout, view.shape):
                    self.whole.add(view)
            else:
                for result in node.results:
                    self._new_root(result, index)
        self._trace_releases()
        for value in kept:
            end[value] = last

    def _trace_releases(self) -> None:
        """A sender reuses its buffer a micro-batch later than it could, so that it need not wait for its receiver."""
        following: dict[object, int] = {}
        for index in sorted(self.waits, key=self.waits.__getitem__, reverse=True):
            if is_pipelined(node := self.program[index]):
                edge = node.source, node.specs, node.args[0].layout, node.results[0].layout
                self.releases[index] = release = following.get(edge, len(self.program) - 1)
                following[edge] = self.waits[index]
                for arg in node.args:
                    self._end[self._root[arg]] = max(self._end[self._root[arg]], release)

    def _trace_assign(self, index: int, node: Node, key: str, assigned: set[str]) -> Value:
        """Gives the root that must last to the end of the run."""
        value = node.args[0]
        self.variables.setdefault(key, value)
        old = self._edges.get(self._root[value])
        if isinstance(old, Variable) and old.key in assigned:
            if old.key == key and value in self.whole:
                return self._root[value]
            # As in a swap: the old value may be gone by the time that this variable can take it.
            value = self.copies[node] = self._new_root(value.at(value.layout), index)
        self._assigns.append((node, key, value))
        return self._root[value]

    def _in_place_results(self) -> dict[Value, Value]:
        """For each root that its last reader may overwrite, that reader's result. In program order."""
        successors, root = {}, self._root
        for index, node in enumerate(self.program):
            if not node.results or node.results[0] in self.views or isinstance(node.op, Collective):
                continue
            args, op = node.args, node.op
            allowed = {
                position: op.in_place_result(position, len(node.results)) for position in op.overwritable(len(args))
            }
            for position, successor in allowed.items():
                if successor is None:
                    continue
                arg, result = args[position], node.results[successor]
                if (
                    self._end[root[arg]] == index
                    and arg in self.whole
                    and arg.spec == result.spec
                    and arg.layout.splits == result.layout.splits
                    and root[arg] not in self._host_shared
                    and all(
                        root[other] is not root[arg] or (other is arg and allowed.get(at) == successor)
                        for at, other in enumerate(args)
                    )
                ):
                    successors[root[arg]] = result
        return successors

    def _choose_overwrites(self, successors: dict[Value, Value]) -> None:
        last = self.last_in_place
        for value, successor in reversed(successors.items()):
            last[value] = last.get(successor, successor)
        outputs = {self._root[node.args[0]] for _, node in self._outputs if node.args[0] in self.whole}
        for value, successor in successors.items():
            edge = self._edges.get(value)
            # The user writes an input while the outputs still hold.
            if edge is None or not (isinstance(edge, Variable) or last[value] in outputs):
                self._overwrites.setdefault(successor, value)
        claimed = set(self._edges) | self._host_shared
        for node, key, value in self._assigns:
            new, old = self._root[value], self.variables[key]
            was_read = isinstance(self._edges.get(old), Variable) and self._edges[old].key == key  # type: ignore[union-attr]
            free_after = self._end[old] if was_read else -1
            if value not in self.whole or new in claimed:
                self.final_copies.append((node, key, value))
            elif was_read and last.get(old) is new:
                claimed.add(new)
                while old is not new:
                    self._overwrites[successors[old]] = old
                    old = successors[old]
            elif self._start[new] > free_after:
                claimed.add(new)
                while new in self._overwrites and self._start[self._overwrites[new]] > free_after:
                    new = self._overwrites[new]
                self._overwrites.pop(new, None)
                self._homes[new] = key
            else:
                self.final_copies.append((node, key, value))

    def _make_slots(self) -> None:
        for value, root in self._root.items():
            if value is not root:
                self.of[value] = self.of[root]
                continue
            start, end = self._start[value], self._end[value]
            if value in self._overwrites:
                slot = self.of[self._overwrites[value]]
                slot.end, slot.last_written = end, start
            else:
                edge = self._edges.get(value)
                variable = edge.key if isinstance(edge, Variable) else self._homes.get(value)
                slot = Slot(value, start, end, start, edge is not None, variable, value in self._host_shared)
            self.of[value] = slot

    def _keep_outputs(self) -> None:
        for index, node in self._outputs:
            value = node.args[0]
            slot = self.of[value]
            if value in self.whole and slot.variable is None and not isinstance(self._edges.get(slot.value), Input):
                slot.between_runs = True
            else:
                copy = self.copies[node] = value.at(value.layout)
                self.of[copy] = Slot(copy, index, len(self.program), index, between_runs=True)

    def _side_by_side(self) -> list[list[Slot]]:
        blocks: list[list[Slot]] = []
        loose = {slot: None for slot in self.of.values() if slot.variable is None}

        def gather(values: Iterable[Value], host_shared: bool) -> None:
            slots = dict.fromkeys(self.of[value] for value in values if value in self.whole)
            block = [slot for slot in slots if slot in loose and slot.host_shared == host_shared]
            if len(block) > 1:
                blocks.append(block)
                for slot in block:
                    del loose[slot]

        for index in sorted(self.waits):
            node = self.program[index]
            assert isinstance(node.op, Collective)
            kind, order, host_shared = node.op.pattern.kind, travel_order(node), node.results[0] in self._host_shared
            if kind in _SOURCES_SIDE_BY_SIDE and not (host_shared and kind == "all_gather"):
                gather([node.args[member] for member in order], False)
            if kind in _RESULTS_SIDE_BY_SIDE:
                gather([node.results[member] for member in order], host_shared)
        return blocks + [[slot] for slot in loose]
