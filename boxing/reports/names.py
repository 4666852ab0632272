"""Names for tensors, most of which the user's code leaves without one."""

from __future__ import annotations

from typing import NamedTuple

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Assign, Check, Input, Sink
from boxing.ops.shape.slicing import Slice
from boxing.schedule.collective import Collective
from boxing.schedule.local import Keep, MakePartial, Rescale

_Moves = Collective | Keep | MakePartial | Rescale
"""Each result of these is its argument, laid out in another way."""


class _Landmark(NamedTuple):
    """The nearest input that a tensor is made from."""

    distance: int
    key: str


def tensor_names(program: Program) -> dict[Value, str]:
    """An input's or output's own name. Otherwise the op's, with the variable that it is for or the input before it."""
    return _by_origin(program) | _by_update(program) | _given(program)


def _given(program: Program) -> dict[Value, str]:
    inputs: dict[Value, str] = {}
    for node in program:
        if isinstance(node.op, Input):
            inputs[node.results[0]] = node.op.key
        elif isinstance(node.op, _Moves):
            inputs.update({result: inputs[arg] for arg, result in zip(node.args, node.results) if arg in inputs})
    outputs: dict[Value, str] = {}
    for node in reversed(program):
        if isinstance(node.op, Sink) and not isinstance(node.op, Check):
            outputs[node.args[0]] = node.op.key
        elif isinstance(node.op, _Moves):
            outputs.update({arg: outputs[result] for arg, result in zip(node.args, node.results) if result in outputs})
    return outputs | inputs


def _by_origin(program: Program) -> dict[Value, str]:
    names: dict[Value, str] = {}
    landmarks: dict[Value, _Landmark | None] = {}
    for node in program:
        if isinstance(node.op, Input):
            (result,) = node.results
            # A scalar, such as a learning rate, is read everywhere and so places nothing.
            names[result], landmarks[result] = node.op.key, _Landmark(0, node.op.key) if result.shape else None
        elif isinstance(node.op, _Moves):
            for arg, result in zip(node.args, node.results):
                names[result], landmarks[result] = names[arg], landmarks[arg]
        elif node.results:
            nearest = min(filter(None, map(landmarks.get, node.args)), key=lambda mark: mark.distance, default=None)
            for result in node.results:
                names[result] = _described(node, result, nearest, names)
                landmarks[result] = nearest and _Landmark(nearest.distance + (not is_view(node)), nearest.key)
    return names


def _described(node: Node, result: Value, nearest: _Landmark | None, names: dict[Value, str]) -> str:
    if nearest is None:
        return result.label
    if isinstance(node.op, Slice) and names[node.args[0]] == nearest.key:
        return f"{nearest.key}[{', '.join(map(str, node.op.runs))}]"
    return f"{result.label} {'after' if nearest.distance else 'of'} {nearest.key}"


def _by_update(program: Program) -> dict[Value, str]:
    """A gradient goes by the variable that it is sent to update."""
    updates: dict[Value, str] = {}
    names = {}
    for node in reversed(program):
        if isinstance(node.op, Assign):
            updates[node.args[0]] = node.op.key
        elif isinstance(node.op, Collective):
            for arg, result in zip(node.args, node.results):
                if result in updates:
                    updates[arg] = updates[result]
                    names[arg] = names[result] = f"{result.label} for {updates[result]}"
        elif (node.op.elementwise or is_view(node) or isinstance(node.op, _Moves)) and (
            keys := [updates[result] for result in node.results if result in updates]
        ):
            for arg in node.args:
                if arg.spec.size == node.results[0].spec.size:
                    # An optimiser's state has a longer name than its parameter.
                    updates[arg] = min(*keys, updates.get(arg, keys[0]), key=len)
    return names
