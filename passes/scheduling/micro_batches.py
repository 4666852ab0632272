"""Find the micro-batches of a program that runs on several meshes, and cut it into tasks.

Nothing marks a pipeline. A hand-over is a collective between meshes with no rank in common, and a loop over
micro-batches shows as a row of hand-overs, equally deep in the graph, of which each needs work of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from boxing.ir import Node, Program
from boxing.ir.program import Links
from boxing.ir.structure import Input, Sink
from boxing.layouts import Mesh
from boxing.layouts.volumes import are_disjoint
from boxing.schedule.collective import Collective

Stage = frozenset[int]
"""The ranks of a mesh."""
NEVER = 1 << 60


@lru_cache(maxsize=1024)
def stage_on(mesh: Mesh) -> Stage:
    return frozenset(mesh.ranks)


def stage_of(node: Node) -> Stage:
    """That of a collective is its sender."""
    values = node.args if isinstance(node.op, Collective) or not node.results else node.results
    return stage_on(values[0].layout.mesh)


def is_hand_over(node: Node) -> bool:
    if not isinstance(node.op, Collective) or node.op.pattern.other_mesh is None:
        return False
    return are_disjoint(node.op.pattern.mesh, node.op.pattern.other_mesh)


@dataclass(eq=False)
class Task:
    """What one stage does for one micro-batch, up to a hand-over."""

    stage: Stage
    micro_batch: int
    due: int
    """The depth of the first hand-over that waits for it."""
    is_urgent: bool
    """Whether another stage waits for it within the loop. Weight gradients are not urgent, so they fill idle time."""
    is_forward: bool
    """Whether it lies in the first half of its micro-batch's journey."""
    nodes: list[Node] = field(default_factory=list)
    trigger: Node | None = None
    """The first of the loop's hand-overs that it reads."""


def find_tasks(program: Program, links: Links, frugal: bool) -> list[Task]:
    """One micro-batch after another, in an order that they can run in. Empty if the program has no such loop."""
    depth, ends, loop_depth = _loop(program, links)
    if len(ends) < 2:
        return []
    work = [node for node in program if not isinstance(node.op, (Input, Sink))]
    micro_batch = _micro_batches(work, links, ends)
    due: dict[Node, int] = {}
    for node in reversed(work):
        own = [due[reader] for reader in _readers(node, links) if micro_batch.get(reader) == micro_batch[node]]
        due[node] = depth[node] if node in depth else min(own, default=NEVER)
    if frugal:
        _hasten(work, links, micro_batch, due, loop_depth)
    tasks: dict[tuple[Stage, int, int], Task] = {}
    for node in _accumulating_at_once(work, links):
        key = stage_of(node), micro_batch[node], due[node]
        if (task := tasks.get(key)) is None:
            task = tasks[key] = Task(
                *key, is_urgent=due[node] <= loop_depth, is_forward=2 * due[node] <= loop_depth + 1
            )
        task.nodes.append(node)
        if task.trigger is None:
            makers = (links.producer[arg] for arg in node.args)
            own_makers = (maker for maker in makers if micro_batch.get(maker) == task.micro_batch)
            task.trigger = next((maker for maker in own_makers if depth.get(maker, NEVER) <= loop_depth), None)
    return sorted(tasks.values(), key=lambda task: (task.micro_batch, task.due))


def _hasten(work: list[Node], links: Links, micro_batch: dict[Node, int], due: dict[Node, int], last: int) -> None:
    """Make what follows from a backward task, and is not yet due within the loop, a part of that task."""
    for node in work:
        if due[node] > last and not is_hand_over(node):
            makers = [maker for arg in node.args if micro_batch.get(maker := links.producer[arg]) == micro_batch[node]]
            earliest = max((due[maker] + is_hand_over(maker) for maker in makers), default=0)
            if last + 1 < 2 * earliest <= 2 * last:
                due[node] = earliest


def _readers(node: Node, links: Links) -> list[Node]:
    return [reader for result in node.results for reader in links.consumers[result]]


def _loop(program: Program, links: Links) -> tuple[dict[Node, int], list[Node], int]:
    """Each hand-over's depth, a late hand-over of each micro-batch, and the depth of the last in the loop."""
    depth: dict[Node, int] = {}
    reached: dict[Node, tuple[int, int]] = {}
    """For each node: the most hand-overs on a path to it, and a bit for each one that it depends on."""
    rows: dict[tuple[int, Stage, Stage], list[Node]] = {}
    covered: dict[tuple[int, Stage, Stage], int] = {}
    for node in program:
        level = behind = 0
        for arg in node.args:
            arg_level, arg_behind = reached[links.producer[arg]]
            level, behind = max(level, arg_level), behind | arg_behind if behind else arg_behind
        if is_hand_over(node):
            row = level + 1, stage_of(node), stage_on(node.results[0].layout.mesh)
            if not behind or behind & ~covered.get(row, 0):
                rows.setdefault(row, []).append(node)
                covered[row] = covered.get(row, 0) | behind
            level, behind = level + 1, behind | 1 << len(depth)
            depth[node] = level
        reached[node] = level, behind
    repeated = [row for row, members in rows.items() if len(members) > 1]
    if not repeated:
        return depth, [], 0
    # A first row may be weights on their way to a stage, so it counts only if there is no other.
    best = max(repeated, key=lambda row: (row[0] > 1, row[0] * len(rows[row])))
    loop_depth, bits = max(row[0] for row in repeated), {node: 1 << index for index, node in enumerate(depth)}
    # What needs every micro-batch, such as the gradients' norm, comes after the loop however shallow it is.
    masks, count = [sum(map(bits.__getitem__, rows[row])) for row in repeated], len(rows[best])
    after = {n for n in depth if any((reached[n][1] & ~bits[n] & mask).bit_count() >= count for mask in masks)}
    if after.isdisjoint(rows[best]):
        depth = {node: level + loop_depth if node in after else level for node, level in depth.items()}
    return depth, rows[best], loop_depth


def _micro_batches(work: list[Node], links: Links, ends: list[Node]) -> dict[Node, int]:
    """Each node belongs to the first of `ends` that needs it, or else to the last micro-batch that it reads.

    One `bx.grad` of the whole loop writes the last micro-batch's backward pass first, and starts its sums there.
    Following `ends` runs that one first, so that no gradient waits for its turn to be added.
    """
    found: dict[Node, int] = {}
    for number, end in enumerate(ends):
        unvisited = [end]
        while unvisited:
            node = unvisited.pop()
            if node not in found and not isinstance(node.op, Input):
                found[node] = number
                unvisited += [links.producer[arg] for arg in node.args]
    for node in work:
        if node not in found and (read := [found[maker] for a in node.args if (maker := links.producer[a]) in found]):
            found[node] = max(read)
    for node in reversed(work):
        if node not in found:
            found[node] = min((found[each] for each in _readers(node, links) if each in found), default=len(ends) - 1)
    return found


def _accumulating_at_once(work: list[Node], links: Links) -> list[Node]:
    """With each addition right after its last term, so that a stage never holds a second set of gradients."""
    place: dict[Node, int] = {}
    for index, node in enumerate(work):
        adds = len(node.args) == 2 and node.op.added_terms() is not None
        place[node] = max(place.get(links.producer[arg], index) for arg in node.args) if adds else index
    return sorted(work, key=place.__getitem__)
