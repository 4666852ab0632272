"""Trace each boxing back to the lines that it serves, wherever the passes moved it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.program import by_form
from boxing.ir.structure import Assign, Cause, Check, Input, Sink, To
from boxing.ir.written import rounds_to_half, strategy_as_written
from boxing.layouts import Layout
from boxing.passes.sharding.propagate import arising_axes, fixed_strategy, written_layouts

MAX_CARRIED = 64
"""Reasons that travel with one value, so that long chains stay linear."""


class _Reason(NamedTuple):
    source: str
    why: str
    asked: bool = False
    is_boxing: bool = False
    pinned: bool = False


Reasons = tuple[_Reason, ...]


def _joined(parts: Sequence[Reasons]) -> Reasons:
    if not any(parts):
        return ()
    return tuple(dict.fromkeys(reason for part in parts for reason in part))[:MAX_CARRIED]


class Provenance:
    """The `Cause` of each boxing that a choice of strategies needs."""

    def __init__(self, program: Program, strategies: dict[Node, Strategy]) -> None:
        self._program, self._strategies = program, strategies
        self._owed: dict[Value, Reasons] = {}
        """Boxings put off and reductions left pending, which a later boxing of the value settles."""
        self._anticipated: dict[Node, Reasons] = {}
        """Later requests that this node meets early, by running in another layout than as written."""
        made = self._made = dict[Value, Layout]()
        owing, asks = self._owed.keys(), dict[Value, Reasons]()
        for node in program:
            if (strategy := strategies.get(node)) and node.results:
                made.update(zip(node.results, strategy.results))
                may_owe = strategy.results[0].partial or isinstance(node.op, To) or not owing.isdisjoint(node.args)
                if may_owe and (owed := self._owed_after(node, strategy, made)):
                    self._owed.update(dict.fromkeys(node.results, owed))
        for node in reversed(program):
            if not isinstance(node.op, (To, Sink)) and asks.keys().isdisjoint(node.results):
                continue
            asked = [result for result in node.results if result in asks]
            moved = [asks[r] for r in asked if made.get(r) != self._written[r] or rounds_to_half(node)]
            self._anticipated[node] = reasons = _joined([_request(node), *moved])
            for arg, layout in zip(node.args, strategies[node].args if reasons and node in strategies else ()):
                if made.get(arg) == layout:
                    asks[arg] = _joined([asks.get(arg, ()), reasons])

    @cached_property
    def _written(self) -> dict[Value, Layout | None]:
        return written_layouts(self._program)

    @cached_property
    def _unasked(self) -> dict[tuple[Node, Value], set[int]]:
        """The axes along which the program as written sends this argument, or what follows from it, unasked."""
        strategies, made, written = self._strategies, self._made, self._written
        found: dict[tuple[Node, Value], set[int]] = {}
        unasked: dict[Value, set[int]] = {}
        for node in reversed(self._program):
            if node not in strategies or isinstance(node.op, (Input, To)):
                continue
            later = {axis for r in node.results if r in unasked and made[r] != written[r] for axis in unasked[r]}
            sent = _sent_as_written(node, *map(written.__getitem__, node.args))
            for arg, layout, axes in zip(node.args, strategies[node].args, sent):
                if axes := later | axes:
                    found.setdefault((node, arg), set()).update(axes)
                    if made.get(arg) == layout:
                        unasked.setdefault(arg, set()).update(axes)
        return found

    def _owed_after(self, node: Node, strategy: Strategy, made: dict[Value, Layout]) -> Reasons:
        if not (strategy.results[0].partial or strategy.results[0].splits):
            return ()
        parts = [self._owed.get(arg, ()) for arg, layout in zip(node.args, strategy.args) if made.get(arg) == layout]
        if isinstance(node.op, To) and strategy != fixed_strategy(node):
            parts.append(_request(node))
        if arising_axes(strategy):
            verb = "contracts" if len(node.args) > 1 else "reduces"
            parts.append((_Reason(node.source, f"{node.op.name} {verb} a split dim"),))
        return _joined(parts)

    def of(self, value: Value, target: Layout, readers: Sequence[Node]) -> Cause:
        """Why `value` is brought to `target` for these readers."""
        requests = [reason for reader in readers for reason in self._anticipated.get(reader, ())]
        helped = []
        axes = _axes_sent(self._made.get(value), target) if requests else set()
        if axes and any(axes & self._unasked.get((reader, value), set()) for reader in readers):
            # It would be sent with or without the later requests, so they are not its cause.
            helped = [reason for reason in requests if reason.is_boxing and not reason.pinned]
            requests = [reason for reader in readers for reason in _request(reader)]
        owed = self._owed.get(value, ())
        needs = [
            _need(reader, value, self._made.get(value), target) for reader in readers if not isinstance(reader.op, To)
        ]
        calls = [reason for reason in (*requests, *owed) if reason.is_boxing]
        arisen = [reason for reason in owed if not reason.asked]
        reasons = [*calls, *arisen, *requests, *needs]
        sources = tuple(dict.fromkeys(reason.source for reason in (*reasons, *helped)))
        pinned = any(isinstance(reader.op, To) and reader.op.pinned for reader in readers)
        return Cause(sources, reasons[0].why, any(reason.asked for reason in reasons), pinned)


def _axes_sent(source: Layout | None, target: Layout) -> set[int]:
    """The mesh axes along which a boxing gives up a split or settles a reduction."""
    if source is None or source == target:
        return set()
    if source.mesh != target.mesh:
        return set(range(len(source.mesh.shape)))
    recut = {axis for split in source.splits if split not in target.splits for axis in split.axes}
    return recut | {axis for axis, kind in source.partial if (axis, kind) not in target.partial}


@by_form
def _sent_as_written(node: Node, *given: Layout | None) -> list[set[int]]:
    """For each argument, the axes of the boxing that `implicit="error"` would refuse."""
    if isinstance(node.op, Sink):
        return [set(layout.partial_axes if layout and node.op.layout is None else ()) for layout in given]
    strategy = None if rounds_to_half(node) else strategy_as_written(node, *given)
    return list(map(_axes_sent, given, strategy.args)) if strategy else [set() for _ in given]


def _request(node: Node) -> Reasons:
    op = node.op
    if isinstance(op, To):
        why = f"{op.asker} asks for {op.layout}"
        return tuple(_Reason(line, why, True, True, op.pinned) for line in (node.source, *op.merged))
    if isinstance(op, Sink) and op.layout and not isinstance(op, Check):
        what = "assigning" if isinstance(op, Assign) else "output"
        return (_Reason(node.source, f"{what} {op.key} needs {op.layout}", True),)
    return ()


def _need(reader: Node, value: Value, source: Layout | None, target: Layout) -> _Reason:
    if isinstance(reader.op, Sink):
        return _Reason(reader.source, f"{reader.op.name} {reader.op.key.strip()} can't keep a pending reduction")
    verb = "needs" if target.splits or target.partial or (source and not source.splits) else "replicates"
    return _Reason(reader.source, f"{reader.op.name} {verb} {value.label} as {target}")
