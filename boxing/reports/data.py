"""A plan as JSON. docs/inspecting.md gives the schema; keys may be added, but none may change its meaning."""

from __future__ import annotations

import json
from typing import Any

from boxing.layouts import Layout, Mesh
from boxing.passes.sharding.search.auto import AutoChoice
from boxing.reports.facts import Facts, Member, Totals, Transfer
from boxing.reports.lines import LineCost, costs_by_line
from boxing.reports.memory import Peak, peak_of, total
from boxing.reports.surprises import surprises

VERSION = 1


def plan_json(facts: Facts) -> str:
    meshes = {mesh: index for index, mesh in enumerate(facts.meshes)}
    document = {
        "version": VERSION,
        "meshes": [{"axes": dict(zip(mesh.names, mesh.shape)), "ranks": _ranks(mesh)} for mesh in meshes],
        "totals": _totals(facts.totals),
        "baseline": _totals(facts.baseline),
        "peak_bytes": facts.compilation.memory.peak_bytes,
        "predicted_run_seconds": facts.timeline.seconds,
        "layouts": [{"name": name, **_placed(layout, meshes)} for name, layout in facts.layouts.items()],
        "auto": [_choice(choice) for choice in facts.compilation.auto],
        "lines": [_line(source, cost) for source, cost in costs_by_line(facts).items()],
        "memory": _memory(peak_of(facts)),
        "collectives": [_collective(transfer, meshes) for transfer in facts.transfers],
        "warnings": [{"code": s.code, "message": s.message, "source": s.source} for s in surprises(facts)],
    }
    return json.dumps(document, indent=1)


def _ranks(mesh: Mesh) -> list[int] | None:
    return list(mesh.ranks) if mesh.ranks != tuple(range(mesh.size)) else None


def _cost(of: Totals | Transfer) -> dict[str, Any]:
    return {"bytes_received": of.bytes_received, "busiest_rank_bytes": of.busiest, "predicted_seconds": of.seconds}


def _totals(totals: Totals) -> dict[str, Any]:
    return {"collectives": totals.collectives, **_cost(totals)}


def _line(source: str, cost: LineCost) -> dict[str, Any]:
    return {
        "source": source,
        "collectives": cost.collectives,
        "bytes_received": cost.received,
        "predicted_seconds": cost.communication,
        "compute_seconds": cost.compute,
    }


def _memory(peak: Peak) -> dict[str, Any]:
    return {
        "source": peak.node.source,
        "bytes_in_use": peak.in_use,
        "by_kind": {kind: total(group) for kind, group in peak.by(lambda held: held.kind).items()},
        "by_line": {source: total(group) for source, group in peak.by(lambda held: held.source).items()},
    }


def _collective(transfer: Transfer, meshes: dict[Mesh, int]) -> dict[str, Any]:
    return {
        "kind": transfer.op.name,
        "reduction": transfer.op.pattern.reduction,
        "axes": transfer.axes,
        "group_count": transfer.group_count,
        "group_size": transfer.group_size,
        **_cost(transfer),
        "not_fused": transfer.not_fused or None,
        "tensors": [_tensor(member, meshes) for member in transfer.members],
    }


def _placed(layout: Layout, meshes: dict[Mesh, int]) -> dict[str, Any]:
    return {"mesh": meshes[layout.mesh], "layout": str(layout)}


def _choice(choice: AutoChoice) -> dict[str, Any]:
    next_best = choice.next_best and {"layout": str(choice.next_best), "extra_seconds": choice.extra_seconds}
    return {"name": choice.name, "layout": str(choice.layout), "next_best": next_best}


def _tensor(member: Member, meshes: dict[Mesh, int]) -> dict[str, Any]:
    return {
        "name": member.name,
        "shape": member.hop.spec.shape,
        "dtype": str(member.hop.spec.dtype),
        "before": _placed(member.hop.source, meshes),
        "after": _placed(member.hop.target, meshes),
        "bytes_received": member.bytes_received,
        "asked": member.cause.asked,
        "why": member.cause.why,
        "sources": member.cause.sources,
    }
