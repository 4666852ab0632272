"""Checks lowered steps on their own terms, trusting nothing of how they were made."""

from __future__ import annotations

from boxing.passes.lowering.refs import nbytes, overlap
from boxing.passes.lowering.verify.dataflow import Contents
from boxing.passes.lowering.verify.races import Races
from boxing.passes.lowering.verify.replay import Timetable, fault
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import Call, Lowered, Receive, Send


def verify(compiled: Compiled, lowered: Lowered) -> None:
    """Raise unless the ranks agree, can't deadlock, and always read what they should, over two runs in a row.

    Agreement with ranks that `lowered` leaves out is not checked.
    """
    timetable = Timetable(lowered)
    for group, posts in timetable.calls.items():
        _check_calls(lowered, group, posts)
    for (sender, receiver), (sends, receives) in timetable.messages.items():
        if sender in lowered.ranks and receiver in lowered.ranks:
            _check_messages(lowered, sender, receiver, sends, receives)
    races, contents = Races(lowered, timetable), Contents(compiled.program, lowered)
    for turn in timetable.replay():
        races.check(turn)
        contents.check(turn)


def _check_messages(lowered: Lowered, sender: int, receiver: int, sends: list[int], receives: list[int]) -> None:
    def sizes(rank: int, positions: list[int]) -> list[int]:
        steps = [lowered.ranks[rank].steps[at] for at in positions]
        refs = [s.source if isinstance(s, Send) else s.target for s in steps if isinstance(s, (Send, Receive))]
        return [nbytes(ref) if ref.view.is_contiguous else -1 - rank for ref in refs]

    sent, received = sizes(sender, sends), sizes(receiver, receives)
    if sent != received:
        first = next((at for at, pair in enumerate(zip(sent, received)) if pair[0] != pair[1]), -1)
        rank, position = (sender, sends[first]) if len(sent) >= len(received) else (receiver, receives[first])
        problem = (
            f"the {len(sent)} sends from rank {sender} don't match the {len(received)} receives on rank {receiver}"
        )
        raise fault(lowered, rank, position, problem)


def _check_calls(lowered: Lowered, group: tuple[int, ...], posts: dict[int, list[int]]) -> None:
    busiest = max(posts, key=lambda rank: len(posts[rank]))
    members = [rank for rank in group if rank in lowered.ranks]
    if group not in lowered.groups or set(posts) != set(members) or len(set(map(len, posts.values()))) > 1:
        raise fault(lowered, busiest, posts[busiest][-1], f"the ranks {list(group)} don't all make the same calls")
    for positions in zip(*(posts[rank] for rank in members)):
        steps = [lowered.ranks[rank].steps[at] for rank, at in zip(members, positions)]
        calls = {group.index(rank): call for rank, call in zip(members, steps) if isinstance(call, Call)}
        purposes = {lowered.ranks[rank].origins[at] for rank, at in zip(members, positions)}
        if len(purposes) > 1 or not _match(calls):
            raise fault(lowered, members[0], positions[0], f"the calls of the ranks {list(group)} don't match")


def _match(calls: dict[int, Call]) -> bool:
    """Whether a group agrees on the kind, operation, root, datatype, counts and MPI_IN_PLACE of a call.

    `calls` is by place in the group.
    """
    terms = set()
    for place, call in calls.items():
        sources, targets = [call.source] if call.source else [], [call.target] if call.target else []
        refs = (*sources, *targets)
        if not refs or not all(ref.view.is_contiguous for ref in refs):
            return False
        if call.source and call.target and overlap(call.source, call.target):
            return False
        if (call.root in call.group) != (call.kind in ("reduce", "broadcast")):
            return False
        counts, length = call.receive_counts, refs[0].view.size
        if call.kind in ("all_gather", "reduce_scatter", "all_to_all") and len(counts) != len(call.group):
            return False
        if call.kind == "all_to_all":
            if len(call.send_counts) != len(counts):
                return False
            if any(call.send_counts[other] != calls[other].receive_counts[place] for other in calls):
                return False
            wanted, agreed = (sum(call.send_counts), sum(counts)), counts[:0]
        elif call.kind == "all_gather":
            wanted, agreed = (counts[place], sum(counts)), counts
        elif call.kind == "reduce_scatter":
            wanted, agreed = (sum(counts), counts[place]), counts
        else:
            has_source = call.kind == "reduce" or (call.kind == "all_reduce" and call.source is not None)
            has_target = call.kind != "reduce" or call.group[place] == call.root
            wanted, agreed = (length * has_source, length * has_target), (length,)
        if wanted != (sum(ref.view.size for ref in sources), sum(ref.view.size for ref in targets)):
            return False
        in_place = call.source is None
        terms |= {(call.kind, call.reduction, call.root, in_place, ref.dtype, agreed) for ref in refs}
    return len(terms) == 1
