"""Reverse-mode differentiation over whole tensors, recorded before any layout is chosen."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from boxing.errors import DTypeError, GraphError, ShapeError, UnsupportedError
from boxing.gc_pause import collector_paused
from boxing.ir import Node, Value
from boxing.ir.spec import accumulator, is_inexact
from boxing.ir.structure import To
from boxing.layouts import Layout
from boxing.layouts.volumes import are_disjoint
from boxing.ops.creation import zeros_like
from boxing.ops.elementwise.stop_gradient import StopGradient
from boxing.ops.gradients import can_reshard
from boxing.recording import Tape, Tensor, apply
from boxing.recording.operand import Operand
from boxing.recording.overloading import overloaded
from boxing.recording.tensor import detached
from boxing.recording.trees import rebuilt


@overloaded
def stop_gradient(x: Any) -> Any:
    """The same value, which `grad` takes as a constant. It costs nothing at run time."""
    return apply(StopGradient(), x) if isinstance(x, Tensor) else x


@collector_paused()
def grad(loss: Tensor, tensors: Any, cotangent: Any = None) -> Any:
    """The gradient of a scalar `loss` by each of `tensors`, in that tensor's shape and dtype.

    `tensors` may nest in tuples, lists, dicts and dataclasses, and the result nests alike. With a `cotangent`,
    `loss` may have any shape: the gradient is that of `(loss * cotangent).sum()`, for a fixed `cotangent`.
    """
    if isinstance(tensors, Iterable) and not isinstance(tensors, Operand | tuple | Mapping):
        tensors = list(tensors)
    targets = _checked(loss, tensors)
    tape, versions = loss.tape, [target.binding.anchor for target in targets]
    backward = _Backward(tape, set(versions), loss.value)
    backward.grads[loss.value] = _seed(loss, cotangent)
    outer_source = tape.source_override
    try:
        for node in reversed(backward.nodes):
            tape.source_override = node.source
            backward.pull_through(node)
    finally:
        tape.source_override = outer_source

    def gradient_by(target: Tensor) -> Tensor:
        found = backward.grads.get(target.binding.anchor)
        return zeros_like(target) if found is None else detached(found)

    return rebuilt(tensors, gradient_by)


def _checked(loss: Tensor, tensors: Any) -> list[Tensor]:
    targets: list[Any] = []
    rebuilt(tensors, targets.append)
    if any(isinstance(each, Operand) and not isinstance(each, Tensor) for each in [loss, *targets]):
        raise GraphError(
            "bx.grad can't differentiate a bx.Array. Put the loss and this call in a function under bx.jit, and "
            "pass the array as an argument."
        )
    if not isinstance(loss, Tensor):
        raise GraphError(
            f"bx.grad takes the loss itself, not a {type(loss).__name__}. Record it first: bx.grad(f(w), [w])."
        )
    if isinstance(tensors, Tensor) or not all(isinstance(target, Tensor) for target in targets):
        raise GraphError(
            "bx.grad takes a list of lazy tensors after the loss, or tuples, dicts and dataclasses that hold only "
            "those. Write bx.grad(loss, [w1, w2])."
        )
    for tensor in [loss, *map(loss.tape.owned, targets)]:
        if not is_inexact(tensor.dtype) or tensor.dtype.kind == "c":
            what = "the loss" if tensor is loss else f'"{tensor.value.label}"'
            raise DTypeError(f"bx.grad works on real floats, but {what} is {tensor.dtype}. Use a float dtype.")
    return targets


def _seed(loss: Tensor, cotangent: Any) -> Tensor:
    if cotangent is None:
        if loss.shape != ():
            raise ShapeError(
                f"the loss is {loss.shape}, but bx.grad needs a scalar. Reduce it with .sum() or .mean(), or give "
                "a cotangent of its shape."
            )
        return loss.tape.tensor(1, loss.dtype)
    seed = loss.tape.tensor(cotangent)
    if seed.shape != loss.shape:
        raise ShapeError(f"the cotangent is {seed.shape}. Give one of the differentiated tensor's shape, {loss.shape}.")
    if seed.dtype.kind == "c":
        raise DTypeError(f"bx.grad works on real floats, but the cotangent is {seed.dtype}. Take its .real.")
    return seed.astype(loss.dtype)


class _Backward:
    """One backward sweep. `nodes` are those on a path from a target to `end`, in the order written."""

    def __init__(self, tape: Tape, targets: set[Value], end: Value) -> None:
        self.tape = tape
        self.active = set(targets)
        self.grads: dict[Value, Tensor] = {}
        self._sums: dict[Value, Tensor] = {}
        """The gradients before they are rounded to their tensors' dtypes."""
        self.nodes: list[Node] = []
        for node in tape.between(targets, end):
            if not self.active.isdisjoint(node.args):
                self.nodes.append(node)
                self.active.update(result for result in node.results if is_inexact(result.dtype))

    def pull_through(self, node: Node) -> None:
        seeds = tuple(map(self.grads.get, node.results))
        if all(seed is None for seed in seeds):
            return
        results, args = self._tensors(node.results), self._tensors(node.args)
        try:
            pulled = node.op.gradient(*((seeds, results) if len(results) > 1 else seeds + results), *args)
        except UnsupportedError as refusal:
            raise UnsupportedError(refusal.reason, node.source) from None
        if not isinstance(pulled, Sequence) or len(pulled) != len(args):
            raise GraphError(
                f"the gradient method of {node.op.name} must return a list of {len(args)}, one for each argument.",
                node.source,
            )
        if isinstance(node.op, To):
            pulled = [_handed_back(pulled[0], args[0], node.op.layout)]
        for arg, gradient in zip(node.args, pulled):
            if arg in self.active:
                # An op may give a function, so that a gradient which nobody wants is never recorded.
                self._add(node, arg, gradient() if callable(gradient) else gradient)

    def _tensors(self, values: Sequence[Value]) -> tuple[Tensor, ...]:
        return tuple([Tensor(self.tape, value, self.tape.maker(value).op) for value in values])

    def _add(self, node: Node, arg: Value, gradient: Any) -> None:
        """Terms for a half float add up in float32, so that those still pending can share one reduction."""
        if gradient is None:
            return
        total = _unbroadcast(self.tape.tensor(gradient), arg, node)
        if arg in self.grads:
            wide = accumulator(arg.dtype)
            total = self._sums.get(arg, self.grads[arg]).astype(wide) + total.astype(wide)
        self.grads[arg] = total.astype(arg.dtype)
        if accumulator(arg.dtype) != arg.dtype:
            self._sums[arg] = total


def _handed_back(gradient: Tensor, sent: Tensor, target: Layout) -> Tensor:
    """The gradient of a hand-over returns to the stage that sent it, so that each stage does its own backward pass."""
    home = sent.tape.written_layout(sent.value)
    if (
        home is None
        or home.mesh == target.mesh
        or not are_disjoint(home.mesh, target.mesh)
        or not can_reshard(gradient)
    ):
        return gradient
    return apply(To(home.without_partial(), asker="the gradient of .to"), gradient)


def _unbroadcast(gradient: Tensor, arg: Value, node: Node) -> Tensor:
    """Sum over the dims along which `arg` was broadcast."""
    if gradient.shape == arg.shape:
        return gradient
    added = gradient.ndim - len(arg.shape)
    if added < 0 or any(length not in (1, got) for length, got in zip(arg.shape, gradient.shape[added:])):
        raise ShapeError(
            f"the gradient method of {node.op.name} gave {gradient.shape} for an argument that is {arg.shape}. "
            "Give the argument's shape, or one that it broadcasts to.",
            node.source,
        )
    stretched = [dim for dim, length in enumerate(arg.shape, added) if length != gradient.shape[dim]]
    if not stretched:
        return gradient.sum(tuple(range(added)))
    summed = gradient.sum((*range(added), *stretched), keepdims=True)
    return summed.squeeze(tuple(range(added))) if added else summed
