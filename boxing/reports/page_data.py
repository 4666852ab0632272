"""What the page's scripts draw. Things that repeat, such as lines and shard maps, are listed once and indexed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from boxing.cost.model import is_free
from boxing.cost.timeline import meshes_of
from boxing.errors import short_line
from boxing.ir import Node, Spec, Value
from boxing.layouts import Layout
from boxing.layouts.drawing import shard_map
from boxing.layouts.volumes import largest_shard
from boxing.reports.explanation import code_at, groups_in_words
from boxing.reports.facts import Facts, Transfer, mesh_name
from boxing.reports.graphs import edges_of, name_of, role_of, steps_of
from boxing.reports.lines import costs_by_line
from boxing.reports.memory import GAPS, peak_of
from boxing.reports.stages import pass_table
from boxing.reports.summary import folded, notes
from boxing.reports.surprises import surprises
from boxing.reports.traffic_matrix import Floats, TrafficMatrices
from boxing.schedule.collective import Collective, Wait
from boxing.wording import numbers, printable

MOST_CELLS = 200 * 64 * 64
"""Of the different traffic matrices, which the largest collectives get first. The total covers all."""

Key = TypeVar("Key", bound=Hashable)


class _Index(dict[Key, int], Generic[Key]):
    """Numbers each key on first sight."""

    def __missing__(self, key: Key) -> int:
        return self.setdefault(key, len(self))


def page_data(facts: Facts) -> dict[str, Any]:
    steps, memory, peak = steps_of(facts), facts.compilation.memory, peak_of(facts)
    step_at = {node: index for index, node in enumerate(steps)}
    maker = {result: step_at[node] for node in steps for result in node.results}
    maker |= {member.after: step_at[transfer.node] for transfer in facts.transfers for member in transfer.members}
    for transfer in facts.transfers:
        for member in transfer.members:
            maker.setdefault(member.before, step_at[transfer.node])
    for held in peak.held:
        maker.setdefault(held.value, step_at[held.maker])
    tensor_at = {value: index for index, value in enumerate(maker)}
    lines: _Index[str] = _Index()
    maps: _Index[tuple[Layout, Spec, str]] = _Index()
    stages = _stages(steps)
    timeline = facts.timeline
    span = dict(zip(facts.program, timeline.spans))
    idle = {maker[node.args[0]]: span[node] for node in facts.program if isinstance(node.op, Wait)}

    def step(node: Node, place: tuple[int, int]) -> dict[str, Any]:
        return {
            "name": printable(name_of(node)),
            "op": node.op.name,
            "role": role_of(node),
            "line": lines[node.source],
            "args": [tensor_at[arg] for arg in dict.fromkeys(node.args)],
            "results": [tensor_at[result] for result in node.results],
            "span": span[node],
            "place": place,
            "stage": stages.get(frozenset(meshes_of(node)[0].ranks), 0),
        }

    def tensor(value: Value) -> dict[str, Any]:
        shards = maps[value.layout, value.spec, facts.layout_text(value)]
        found = {"name": printable(facts.names.get(value, value.label)), "map": shards, "step": maker[value]}
        if member := facts.halo_members.get(value):
            found["completes"] = tensor_at[member.after]
        return found

    def collective(transfer: Transfer) -> dict[str, Any]:
        members = [
            {
                "before": tensor_at[member.before],
                "after": tensor_at[member.after],
                "bytes": member.bytes_received,
                "asked": member.cause.asked,
                "why": printable(member.cause.why),
                "lines": [lines[source] for source in member.cause.sources],
            }
            for member in transfer.members
        ]
        return {
            "number": transfer.number,
            "step": step_at[transfer.node],
            "kind": transfer.kind,
            "over": printable(transfer.over),
            "groups": groups_in_words(transfer.op.pattern),
            "bytes": transfer.bytes_received,
            "busiest": transfer.busiest,
            "idle": idle.get(step_at[transfer.node], span[transfer.node]),
            "unfused": transfer.not_fused,
            "members": sorted(members, key=lambda member: -member["bytes"]),
        }

    return {
        "title": printable(facts.title),
        "totals": facts.totals._asdict(),
        "baseline": facts.baseline._asdict(),
        "notes": [printable(note) for note in notes(facts)],
        "warnings": [
            {"message": printable(s.message), "line": lines[s.source], "step": step_at[s.node]}
            for s in surprises(facts)
        ],
        "seconds": timeline.seconds,
        "waiting": timeline.waiting,
        "steps": list(map(step, steps, _places(steps))),
        "stages": [f"rank{'s' if len(ranks) > 1 else ''} {numbers(sorted(ranks))}" for ranks in stages],
        "tensors": list(map(tensor, maker)),
        "collectives": list(map(collective, facts.transfers)),
        "folds": [[transfer.number - 1 for transfer in fold] for fold in folded(facts.transfers)],
        "costs": [
            {"line": lines[source], **vars(cost), "why": printable(cost.why)}
            for source, cost in costs_by_line(facts).items()
        ],
        "memory": {
            "peak": memory.peak_bytes,
            "clock": timeline.clock,
            "live": memory.live_bytes,
            "step": step_at[peak.node],
            "index": memory.peak_index,
            "gaps": GAPS,
            "atPeak": [[tensor_at[held.value], held.bytes, held.kind, lines[held.source]] for held in peak.held],
        },
        "traffic": _traffic(facts),
        "passes": pass_table(facts),
        "maps": [_shard_map(*key) for key in maps],
        "lines": [{"where": printable(short_line(source)), "code": printable(code_at(source))} for source in lines],
    }


def _stages(steps: Iterable[Node]) -> dict[frozenset[int], int]:
    """The row of each set of ranks that computes. Empty where one row will do."""
    working = {meshes_of(node)[0] for node in steps if not is_free(node) and not isinstance(node.op, Collective)}
    found = sorted({frozenset(mesh.ranks) for mesh in working}, key=sorted)
    return {ranks: row for row, ranks in enumerate(found)} if len(found) > 1 else {}


def _shard_map(layout: Layout, spec: Spec, written: str) -> dict[str, Any]:
    grid = shard_map(layout, spec.shape)
    return grid._asdict() | {
        "notes": [printable(note) for note in grid.notes],
        "type": f"{spec.dtype}{list(spec.shape)}",
        "layout": written,
        "mesh": printable(mesh_name(layout.mesh)),
        "partial": bool(layout.partial),
        "bytes": largest_shard(layout, spec.shape) * spec.dtype.itemsize,
    }


def _traffic(facts: Facts) -> dict[str, Any]:
    matrices = TrafficMatrices(facts.ranks)
    shapes: _Index[bytes] = _Index()

    def scaled(matrix: Floats) -> tuple[int, float] | None:
        """Most matrices are multiples of a few."""
        unit = float(matrix[matrix > 0].min(initial=matrix.max())) or 1.0
        key = (matrix / unit).round(4).tobytes()
        return (shapes[key], unit) if key in shapes or len(shapes) * matrix.size < MOST_CELLS else None

    total = scaled(matrices.of(member.hop for transfer in facts.transfers for member in transfer.members))
    largest_first = sorted(facts.transfers, key=lambda transfer: -transfer.bytes_received)
    each = {t.number: scaled(matrices.of(member.hop for member in t.members)) for t in largest_first}
    blocks = (facts.ranks[at : at + matrices.block] for at in range(0, len(facts.ranks), matrices.block))
    return {
        "labels": [numbers(block.tolist()) for block in blocks],
        "block": matrices.block,
        "total": total,
        "each": [each[transfer.number] for transfer in facts.transfers],
        "shapes": [[int(x) if x.is_integer() else x for x in np.frombuffer(key).tolist()] for key in shapes],
    }


def _places(steps: list[Node]) -> Iterator[tuple[int, int]]:
    """A column and a row for each step: after those that it reads, and level with them if there is room."""
    reads: dict[int, list[int]] = defaultdict(list)
    read_by: dict[int, list[int]] = defaultdict(list)
    for maker, reader, _ in edges_of(steps):
        reads[reader].append(maker)
        read_by[maker].append(reader)
    column: list[int] = []
    for index in range(len(steps)):
        column.append(max((column[maker] + 1 for maker in reads[index]), default=0))
    # A weight stands beside the layer that uses it, not in one tall first column.
    for index in reversed(range(len(steps))):
        gathers_weights = all(role_of(steps[maker]) == "input" for maker in reads[index])
        may_move = gathers_weights if role_of(steps[index]) == "collective" else len(reads[index]) <= 1
        if read_by[index] and may_move:
            column[index] = min(column[reader] for reader in read_by[index]) - 1
    row: dict[int, int] = {}
    taken: dict[int, dict[int, int]] = defaultdict(dict)
    for index in sorted(range(len(steps)), key=lambda index: (column[index], not reads[index])):
        wish = min((row[maker] for maker in reads[index] if column[maker] == column[index] - 1), default=0)
        free, next_after = wish, taken[column[index]]
        while free in next_after:
            free = next_after[free]
        row[index] = free
        next_after[wish] = next_after[free] = free + 1
    return ((column[index], row[index]) for index in range(len(steps)))
