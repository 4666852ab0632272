"""What each line of the user's code costs in one run of a plan."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from boxing.cost.model import node_seconds
from boxing.reports.facts import Facts
from boxing.schedule.collective import Wait, communicates


@dataclass
class LineCost:
    compute: float = 0
    communication: float = 0
    """Both are predicted seconds."""
    received: int = 0
    collectives: int = 0
    """Those that carry a tensor for it."""
    why: str = ""
    """The kind of collective that brings it most, and the reason for the largest of them."""

    @property
    def seconds(self) -> float:
        return self.compute + self.communication


def costs_by_line(facts: Facts) -> dict[str, LineCost]:
    """The lines that receive most come first. A fused collective is shared among its tensors' lines by their bytes."""
    lines: defaultdict[str, LineCost] = defaultdict(LineCost)
    for node in facts.program:
        if not (communicates(node) or isinstance(node.op, Wait)) and (seconds := node_seconds(node, facts.topology)):
            lines[node.source].compute += seconds
    kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
    reasons: dict[tuple[str, str], tuple[int, str]] = {}
    for transfer in facts.transfers:
        shares = transfer.shares
        for source, received in shares.items():
            line = lines[source]
            share = received / transfer.bytes_received if transfer.bytes_received else 1 / len(shares)
            line.communication += transfer.seconds * share
            line.received += received
            line.collectives += 1
        for member in transfer.members:
            kind = f"{transfer.kind} of halos" if member.only_halo else transfer.kind
            kinds[member.source][kind] += member.bytes_received
            if member.bytes_received > reasons.get((member.source, kind), (-1, ""))[0]:
                reasons[member.source, kind] = member.bytes_received, member.cause.why
    for source, by_kind in kinds.items():
        ((kind, _),) = by_kind.most_common(1)
        lines[source].why = f"{kind}: {reasons[source, kind][1]}"
    return dict(sorted(lines.items(), key=lambda item: (-item[1].received, -item[1].seconds)))
