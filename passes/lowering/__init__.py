"""From a compiled program to each rank's steps, for one grouping of the ranks into hosts."""

from __future__ import annotations

from collections.abc import Iterable

from boxing.gc_pause import collector_paused
from boxing.ir.exchange import Exchange
from boxing.passes.lowering import mpi_collectives
from boxing.passes.lowering.all_reduce import all_reduce
from boxing.passes.lowering.borrowing import add_borrowing_steps
from boxing.passes.lowering.builder import Draft
from boxing.passes.lowering.exchange import exchange, jobs_of
from boxing.passes.lowering.hosts import Hosts, pattern_of
from boxing.passes.lowering.packets import send_packets
from boxing.passes.lowering.sync import synchronised
from boxing.passes.lowering.transfer import Transfer
from boxing.passes.lowering.verify.steps import verify
from boxing.passes.memory.buffer_assignment import Slots
from boxing.schedule.collective import Collective
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import Call, Lowered

__all__ = ["lower"]


@collector_paused()
def lower(compiled: Compiled, hosts: Iterable[Iterable[int]], ranks: Iterable[int] | None = None) -> Lowered:
    """The verified steps of `ranks` and of the others on their hosts, or of all ranks.

    The ranks of one host share memory, and only messages pass between hosts.
    """
    grouping = Hosts(hosts)
    wanted = grouping.all if ranks is None else sorted({grouping.of[rank] for rank in ranks})
    collectives = {index: node for index, node in enumerate(compiled.program) if isinstance(node.op, Collective)}
    slots = Slots(compiled, [node for node in collectives.values() if grouping.share_results(node)])
    lowered = Lowered(grouping.all, {}, {}, ())
    order = {node: index for index, node in enumerate(compiled.program)}
    for host in wanted:
        draft = Draft(compiled, slots, grouping, host)
        for index, node in collectives.items():
            for group in grouping.groups(pattern_of(node), host):
                _write_steps(Transfer(draft, index, group))
        placed, sizes = draft.placed()
        lowered.ranks |= synchronised(placed)
        lowered.sizes |= sizes
        for rank in host:
            add_borrowing_steps(rank, lowered.ranks[rank], draft.borrowable(rank), order)
    groups = {step.group for part in lowered.ranks.values() for step in part.steps if isinstance(step, Call)}
    exchanging = {node.op.group for node in compiled.program if isinstance(node.op, Exchange)}
    for mesh, axes in exchanging:
        groups.update(ranks for ranks in mesh.groups(axes) if not lowered.ranks.keys().isdisjoint(ranks))
    lowered.groups = tuple(sorted(groups))
    verify(compiled, lowered)
    return lowered


def _write_steps(transfer: Transfer) -> None:
    kind = transfer.pattern.kind
    by_call = mpi_collectives.BY_KIND.get(kind) if len(transfer.sides) == len(transfer.group) > 1 else None
    if kind == "all_reduce":
        all_reduce(transfer)
    elif any(hop.spec.varlen for hop in transfer.hops):
        exchange(transfer, transfer.only_round, jobs_of(transfer), reducing=False)
        send_packets(transfer)
    elif not (by_call and by_call(transfer, transfer.here[0])):
        exchange(transfer, transfer.only_round, jobs_of(transfer), reducing=transfer.reduction is not None)
