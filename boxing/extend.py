"""What it takes to define an op outside this package: subclass `Op`, and record it with `apply`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar

import numpy as np

from boxing import ir
from boxing.errors import ArgumentError, DTypeError, GraphError, ShapeError
from boxing.ir import Array, Linear, Rule, Shard, Spec
from boxing.ir.rule import Follower
from boxing.ir.spec import as_dtype, as_shape
from boxing.layouts import REDUCTIONS
from boxing.ops.local_map import read_only
from boxing.recording import Tensor, tape_of
from boxing.recording.overloading import overloaded

__all__ = ["Linear", "Op", "Rule", "Shard", "Spec", "apply", "apply_all"]


def _exactly(value: Any) -> Any:
    """Equal only for parameters that give the same bits, unlike 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return tuple(map(_exactly, value))
    if isinstance(value, frozenset):
        return frozenset(map(_exactly, value))
    if is_dataclass(value) and not isinstance(value, type):
        return value, _exactly(_compared(value))
    return (type(value), repr(value)) if isinstance(value, int | float | complex | np.number | np.bool_) else value


def _compared(instance: Any) -> tuple[Any, ...]:
    return tuple(getattr(instance, each.name) for each in fields(instance) if each.compare)


def _same_op(one: Any, other: Any) -> bool:
    options = getattr(one, "__dataclass_params__", None)
    if type(one) is not type(other) or options is None or not options.eq:
        return one is other
    # A plain subclass of a dataclass may have parameters that are no fields.
    is_plain = "__dataclass_params__" not in vars(type(one))
    if is_plain and not {*vars(one), *vars(other)} <= {each.name for each in fields(one)}:
        return one is other
    return bool(_exactly(_compared(one)) == _exactly(_compared(other)))


class Op(ir.Op):
    """Subclass this as a frozen dataclass of the op's parameters, with `infer`, `rule`, `kernel` and `gradient`."""

    runs_user_code: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        # Equal ops are merged. `dataclass` leaves a comparison that is already there.
        super().__init_subclass__(**options)
        if cls.__eq__ is object.__eq__ or (cls.__eq__ is _same_op and "__eq__" not in vars(cls)):
            cls.__eq__ = _same_op  # type: ignore[method-assign]

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        kernel = super().bind(shard, list(map(read_only, args)), outs)

        def run() -> None:
            returned: Any = kernel()
            for each in returned if isinstance(returned, tuple | list) else [returned]:
                if each is not None and np.size(each) and not any(np.may_share_memory(each, out) for out in outs):
                    raise GraphError(f"the kernel of {self.name} returned its result. Fill out: out[...] = result.", "")

        return run


@overloaded
def apply_all(op: Op, *args: Any) -> tuple[Tensor, ...]:
    """Record an op with several results. Arguments that are not tensors become constants."""
    if not isinstance(op, ir.Op):
        raise DTypeError(f"{op!r} is not an op. Give an instance of your subclass of Op, as in apply(MyOp(), x).")
    try:
        hash(op)
    except TypeError as refusal:
        raise DTypeError(
            f"the op {op.name} can't be hashed ({refusal}). Make it a frozen dataclass of numbers, strings and "
            "tuples, and pass arrays as arguments."
        ) from None
    tape = tape_of(args)
    tensors = list(map(tape.tensor, args))
    specs = [tensor.value.spec for tensor in tensors]
    _check_rule(op.name, op.rule(*specs), specs, _checked_results(op.name, op.infer(*specs)))
    return tape.record(op, tensors)


@overloaded
def apply(op: Op, *args: Any) -> Tensor:
    """Record an op with one result. Arguments that are not tensors become constants."""
    results = apply_all(op, *args)
    if len(results) != 1:
        raise GraphError(f"the op {op.name} has {len(results)} results. Record it with apply_all.")
    return results[0]


def _checked_results(name: str, inferred: Any) -> list[Spec]:
    results = list(inferred) if type(inferred) in (tuple, list) else [inferred]
    if not results or not all(
        isinstance(each, Spec) and isinstance(each.dtype, np.dtype) and each == (as_shape(each[0]), as_dtype(each[1]))
        for each in results
    ):
        raise DTypeError(
            f"the infer method of {name} gave {inferred!r}. Return Spec(a tuple of lengths, np.dtype(...)), or a "
            "list of those."
        )
    return results


def _check_rule(name: str, rule: Any, args: list[Spec], results: list[Spec]) -> None:
    if not isinstance(rule, Rule):
        raise DTypeError(f"the rule method of {name} gave {rule!r}. Return a Rule.")
    for what, labelled, specs in ("arguments", rule.args, args), ("results", rule.results, results):
        if list(map(len, labelled)) != [spec.ndim for spec in specs]:
            raise ShapeError(
                f"the rule of {name} labels its {what} {list(labelled)}, but they are {[s.shape for s in specs]}. "
                'Give a list with a label for each dim of each, as in Rule(["ij", "j"], ["i"]).'
            )
    lengths: dict[Any, int] = {}
    for labels, spec in zip(rule.args + rule.results, args + results):
        for label, length in zip(labels, spec.shape):
            if not isinstance(label, Follower | None) and lengths.setdefault(label, length) != length:
                raise ShapeError(
                    f"the rule of {name} has the label {label!r} on dims of length {lengths[label]} and {length}. "
                    "Make them equal, or label one None."
                )
    for label, reduction in rule.reduced.items():
        if reduction not in REDUCTIONS or label not in lengths or any(label in each for each in rule.results):
            raise ArgumentError(
                f"the rule of {name} can't reduce {label!r} by {reduction!r}. Name a label that an argument has "
                f"and no result has, and one of {', '.join(REDUCTIONS)}."
            )
    for linear in rule.linear:
        if not (isinstance(linear, Linear) and np.iterable(linear.args) and set(linear.args) <= set(range(len(args)))):
            raise ArgumentError(
                f"the rule of {name} has {linear!r} in linear=. Give tuples of its arguments' positions, as in "
                "Linear((0,))."
            )
