"""What each line of the user's code costs in one run of a plan."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from boxing.cost.model import node_seconds
from boxing.reports.facts import Facts
from boxing.schedule.collective import Wait, communicates


@dataclass
class LineCost:
    seconds: float = 0
    """Predicted, for its compute and its communication."""
    received: int = 0
    why: str = ""
    """Its largest transfer, and the reason for it."""


def costs_by_line(facts: Facts) -> dict[str, LineCost]:
    """A fused collective is shared among its tensors' lines by their bytes."""
    lines: defaultdict[str, LineCost] = defaultdict(LineCost)
    for node in facts.program:
        if not (communicates(node) or isinstance(node.op, Wait)) and (seconds := node_seconds(node, facts.topology)):
            lines[node.source].seconds += seconds
    members = [(member, transfer) for transfer in facts.transfers for member in transfer.members]
    for member, transfer in sorted(members, key=lambda pair: pair[0].bytes_received):
        line = lines[member.cause.sources[0]]
        line.seconds += transfer.seconds * member.bytes_received / max(transfer.bytes_received, 1)
        line.received += member.bytes_received
        line.why = f"{transfer.kind}{' of halos' * member.only_halo}: {member.cause.why}"
    return dict(lines)
