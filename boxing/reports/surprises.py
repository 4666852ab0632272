"""Costly things in a plan that its author may not have meant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from boxing.cost.model import skew
from boxing.ir import Node, Value
from boxing.ir.structure import Input
from boxing.layouts import Layout
from boxing.reports.facts import Facts
from boxing.reports.widening import silent_widenings
from boxing.schedule.collective import Collective
from boxing.schedule.fused import step_name
from boxing.wording import size

LARGE_UNASKED = 1 << 20
LARGE = 64 << 20
SKEW = 1.5
LEAST_SKEWED_BYTES = 64 << 10
HEAVY_FLOPS = 1e9
LEAST_WIDENED_BYTES = 1 << 20


class Surprise(NamedTuple):
    code: str
    message: str
    node: Node
    source: str
    bytes_at_stake: int


def surprises(facts: Facts) -> list[Surprise]:
    """The costliest first, and one for each line and kind."""
    alike: dict[Hashable, list[Surprise]] = defaultdict(list)
    for found in (*_gathered(facts), *_copied_inputs(facts), *_skewed(facts), *_repeated_work(facts), *_widened(facts)):
        alike[found.code, found.source].append(found)
    worst = []
    for repeats in alike.values():
        first = max(repeats, key=lambda surprise: surprise.bytes_at_stake)
        more = f" This line has {len(repeats) - 1:,} more like it." if len(repeats) > 1 else ""
        worst.append(first._replace(message=first.message + more))
    return sorted(worst, key=lambda surprise: -surprise.bytes_at_stake)


def _copies(layout: Layout) -> int:
    return layout.mesh.count(layout.replica_axes)


def _along(layout: Layout) -> str:
    return ",".join(layout.mesh.names[axis] for axis in layout.replica_axes)


def _gathered(facts: Facts) -> Iterator[Surprise]:
    for transfer in facts.transfers:
        for member in transfer.members:
            before, after = member.before, member.after
            grows = after.shard_bytes > before.shard_bytes and _copies(after.layout) > _copies(before.layout)
            if grows and after.shard_bytes >= (LARGE if member.cause.asked else LARGE_UNASKED):
                message = (
                    f"{member.name} is replicated along {_along(after.layout)}, from {size(before.shard_bytes)} to "
                    f"{size(after.shard_bytes)} a rank, because {member.cause.why}. "
                    "Choose layouts that let it stay split."
                )
                yield Surprise("replicated", message, transfer.node, member.cause.sources[0], after.shard_bytes)


def _copied_inputs(facts: Facts) -> Iterator[Surprise]:
    for node in facts.program:
        if isinstance(node.op, Input) and _copies((value := node.results[0]).layout) > 1 and value.shard_bytes >= LARGE:
            message = (
                f"{node.op.key} is replicated: {_copies(value.layout):,} ranks hold the same "
                f"{size(value.shard_bytes)}. If memory is short, split it along {_along(value.layout)}."
            )
            yield Surprise("replicated", message, node, node.source, value.shard_bytes)


def _skewed(facts: Facts) -> Iterator[Surprise]:
    """Only where a skew begins, since the ops that follow inherit it."""
    skewed: set[Value] = set()
    for node in facts.program:
        for value in node.results:
            if value.shard_bytes < LEAST_SKEWED_BYTES or skew(value) < SKEW:
                continue
            if skewed.isdisjoint(node.args) and value not in facts.halos:
                message = (
                    f"{facts.names[value]} {value.shape} is split unevenly as {value.layout}: one rank holds "
                    f"{size(value.shard_bytes)}, {skew(value):.1f} times the mean, and the others wait "
                    "for it. Even out the sizes, or split a longer dim."
                )
                yield Surprise("skewed", message, node, node.source, value.shard_bytes)
            skewed.add(value)


def _repeated_work(facts: Facts) -> Iterator[Surprise]:
    for node in facts.program:
        if not node.args or not node.results or isinstance(node.op, Collective):
            continue
        layout = node.results[0].layout
        if _copies(layout) > 1 and node.op.flops(*node.specs) * _copies(layout) / layout.mesh.size >= HEAVY_FLOPS:
            message = (
                f"{_copies(layout):,} ranks each compute the same {step_name(node.op)}. "
                f"Split one of its arguments along {_along(layout)} to share the work."
            )
            yield Surprise("repeated_work", message, node, node.source, sum(arg.shard_bytes for arg in node.args))


def _widened(facts: Facts) -> Iterator[Surprise]:
    steps = {node.source: node for node in reversed(facts.program) if node.results}
    for node, half in silent_widenings(facts.compilation.stages["record"], LEAST_WIDENED_BYTES):
        result = node.results[0]
        if node.op.elementwise:
            remedy = f"Make its other operands {half} too, as in x * x.dtype.type(0.5)"
        else:
            remedy = f"Give both operands as {half}, to np.dot or np.einsum"
        message = (
            f"{node.op.name} of {half} gives {result.dtype} {result.shape}, by NumPy's promotion. {remedy}, or "
            "convert the result with .astype."
        )
        # A fused kernel has the line of only one of its ops.
        step = steps.get(node.source) or facts.program[0]
        yield Surprise("widened", message, step, node.source, result.spec.size * result.dtype.itemsize)
