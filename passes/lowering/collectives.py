"""Chooses how each collective travels, from where its groups' ranks are."""

from __future__ import annotations

from boxing.ir import Node
from boxing.passes.lowering import calls, limits
from boxing.passes.lowering.all_reduce import all_reduce
from boxing.passes.lowering.draft import Draft, Hosts
from boxing.passes.lowering.exchange import exchange, jobs_of
from boxing.passes.lowering.transfer import Transfer
from boxing.schedule.collective import Collective


def is_host_shared(node: Node, hosts: Hosts) -> bool:
    """Whether the ranks of a group that are on one host keep one copy of this node's results."""
    if not isinstance(node.op, Collective):
        return False
    pattern = node.op.pattern
    mesh = pattern.other_mesh or pattern.mesh
    axes = tuple(range(len(mesh.shape))) if pattern.other_mesh else pattern.axes
    return (
        pattern.kind in ("all_reduce", "all_gather", "broadcast")
        and sum(result.shard_bytes for result in node.results) >= limits.HOST_SHARED_BYTES
        and any(len(set(cut)) < len(cut) for cut in hosts.cuts(mesh, axes))
    )


def lower_collective(draft: Draft, index: int) -> None:
    op = draft.compiled.program[index].op
    assert isinstance(op, Collective)
    for group in draft.hosts.groups(op.pattern, draft.host):
        transfer = Transfer(draft, index, group)
        by_call = calls.BY_KIND.get(op.pattern.kind) if len(transfer.sides) == len(group) > 1 else None
        if op.pattern.kind == "all_reduce":
            all_reduce(transfer)
        elif not (by_call and by_call(transfer, transfer.here[0])):
            exchange(transfer, transfer.only_round, jobs_of(transfer), reducing=transfer.reduction is not None)
