"""From a compiled program to each rank's steps, for one grouping of the ranks into hosts."""

from __future__ import annotations

from collections.abc import Iterable

from boxing.passes.lowering.collectives import is_host_shared, lower_collective
from boxing.passes.lowering.draft import Draft, Hosts
from boxing.passes.lowering.sync import synchronised
from boxing.passes.lowering.verify import verify
from boxing.passes.slots import Slots
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import Call, Lowered

__all__ = ["lower"]


def lower(compiled: Compiled, hosts: Iterable[Iterable[int]], ranks: Iterable[int] | None = None) -> Lowered:
    """The verified steps of `ranks` and of the others on their hosts, or of all ranks.

    The ranks of one host share memory, and only messages pass between hosts.
    """
    grouping = Hosts(hosts)
    wanted = grouping.all if ranks is None else sorted({grouping.of[rank] for rank in ranks})
    slots = Slots(compiled, [node for node in compiled.program if is_host_shared(node, grouping)])
    lowered = Lowered(grouping.all, {}, {}, ())
    for host in wanted:
        draft = Draft(compiled, slots, grouping, host)
        for index in sorted(slots.waits):
            lower_collective(draft, index)
        placed, sizes = draft.placed()
        lowered.ranks |= synchronised(placed)
        lowered.sizes |= sizes
    calls = (step for part in lowered.ranks.values() for step in part.steps if isinstance(step, Call))
    lowered.groups = tuple(sorted({call.group for call in calls}))
    verify(compiled, lowered)
    return lowered
