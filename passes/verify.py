"""The four stages of the IR, each with a verifier that trusts none of the passes.

recorded   whole tensors with no layouts, and the user's boxings as `To`
placed     every value has a layout, and a `Boxing` stands wherever one changes
routed     each `Boxing` has become collectives and local steps
scheduled  each collective has its `Wait`
"""

from __future__ import annotations

from boxing.cost.model import hops_of
from boxing.cost.patterns import pattern_of
from boxing.errors import VerificationError
from boxing.ir import Node, Program, Value
from boxing.ir.op import result_specs
from boxing.ir.program import by_form
from boxing.ir.structure import Boxing, Input, Sink, To
from boxing.layouts.volumes import lacking
from boxing.schedule.collective import Collective, Wait
from boxing.schedule.local import Keep, MakePartial, Rescale


def verify_recorded(program: Program) -> None:
    _verify_order(program)
    for node in program:
        _require(not isinstance(node.op, (Boxing, Collective, Wait)), node, "comes before layouts are chosen")
        made = tuple([result.spec for result in node.results])
        _require(result_specs(node.op, node.specs) == made, node, "has results of the wrong shape or dtype")


def verify_placed(program: Program) -> None:
    _verify_order(program)
    for node in program:
        _require(not isinstance(node.op, (Collective, Wait)), node, "comes before routing")
        _verify_has_layouts(node)
        if isinstance(node.op, Boxing):
            _require(node.specs == (node.results[0].spec,), node, "changes a shape or a dtype")
        else:
            _verify_local(node)


def verify_routed(program: Program) -> None:
    _verify_order(program)
    for node in program:
        _require(not isinstance(node.op, Wait), node, "comes before scheduling")
        _verify_step(node)


def verify_scheduled(program: Program) -> None:
    """All ranks run this one order, so a program that passes has matching collectives on every rank."""
    _verify_order(program, with_waits=True)
    for node in program:
        if not isinstance(node.op, Wait):
            _verify_step(node)


def _verify_order(program: Program, with_waits: bool = False) -> None:
    """Each value is made once, and is finished before it is read."""
    finished: set[Value] = set()
    in_flight: dict[tuple[Value, ...], Node] = {}
    for node in program:
        if with_waits and isinstance(node.op, Wait):
            _require(in_flight.pop(node.args, None) is not None, node, "waits for a collective that is not under way")
            finished.update(node.args)
            continue
        _require(finished.issuperset(node.args), node, "reads a value that is not finished")
        _require(finished.isdisjoint(node.results), node, "makes a value that exists already")
        if with_waits and isinstance(node.op, Collective):
            in_flight[node.results] = node
        else:
            finished.update(node.results)
    for node in in_flight.values():
        _require(False, node, "is never waited for")


def _verify_has_layouts(node: Node) -> None:
    for result in node.results:
        _require(hasattr(result, "layout"), node, "has a result with no layout")


def _verify_step(node: Node) -> None:
    _verify_has_layouts(node)
    if isinstance(node.op, Collective):
        _verify_collective(node)
    else:
        _verify_local(node)


@by_form
def _verify_collective(node: Node) -> None:
    op = node.op
    assert isinstance(op, Collective)
    _require(len(node.args) == len(node.results) == len(op.causes), node, "has members that don't pair up")
    for hop, result in zip(hops_of(node), node.results):
        _require(hop.spec == result.spec, node, "changes a shape or a dtype")
        _require(set(hop.target.partial) <= set(hop.source.partial), node, "makes a pending reduction")
        needed = pattern_of(hop)
        if op.pattern.kind == "exchange" and set(needed.axes) <= set(op.pattern.axes):
            needed = needed._replace(axes=op.pattern.axes)
        _require(needed == op.pattern, node, f"doesn't take {hop.source} to {hop.target}")


@by_form
def _verify_local(node: Node) -> None:
    op = node.op
    _require(not isinstance(op, (To, Boxing)), node, "was never routed")
    if isinstance(op, (Input, Sink)):
        (value,) = node.args + node.results
        _require(op.layout is not None and op.layout.fit(value.shape) == value.layout, node, "is in the wrong layout")
    elif isinstance(op, Keep):
        (arg,), (result,) = node.args, node.results
        _require(not lacking(arg.layout, result.layout, arg.shape), node, "keeps elements that a rank doesn't have")
        kept = any(set(each.partial) <= set(result.layout.partial) for each in (arg.layout, arg.layout.picks_as_sums()))
        _require(not arg.spec.size or kept, node, "drops a reduction")
    else:
        layout = node.results[0].layout
        _require(all(v.layout.mesh == layout.mesh for v in node.args + node.results), node, "spans two meshes")
        if op.elementwise and not isinstance(op, (Rescale, MakePartial)):
            for arg in node.args:
                aligned = arg.shape != node.results[0].shape or arg.layout.splits == layout.splits
                _require(aligned, node, "has arguments that are split differently")
                _require(set(arg.layout.partial) <= set(layout.partial), node, "drops a reduction")


def _require(holds: bool, node: Node, fault: str) -> None:
    if not holds:
        raise VerificationError(
            f"the plan is wrong: its {node.op.name} {fault}. This is a fault in the compiler or in a custom op; "
            "optimize=False may avoid it.",
            node.source,
        )
