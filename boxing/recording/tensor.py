"""The lazy tensor of a graph. Its calls lead to the lazy forms of NumPy's functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from boxing.errors import ArgumentError, GraphError, UnsupportedError, user_line
from boxing.ir import DType, Op, Shape, Value
from boxing.ir.spec import fitted
from boxing.ir.structure import To, Variable
from boxing.layouts import Layout
from boxing.recording.aliases import Binding, Origin
from boxing.recording.dispatch import OPERATORS, call_lazy, converted, no_lazy_form
from boxing.recording.operand import Function, Operand
from boxing.recording.view_functions import PERMUTING, VIEW_FUNCTIONS, keeps_order, viewed_position
from boxing.recording.views import View, subscripted
from boxing.recording.weak import number_type, settled
from boxing.recording.writes import SET_ITEMS, Write, refuse_numpy_target

if TYPE_CHECKING:
    from boxing.recording.tape import Tape


def name_of(function: Function) -> str:
    if function is operator.getitem:
        return "indexing"
    if isinstance(ufunc := getattr(function, "__self__", function), np.ufunc):
        return f"np.{ufunc.__name__}" if ufunc is function else f"np.{ufunc.__name__}.{function.__name__}"
    return f"{function.__module__}.{function.__name__}"


def _lazy_call(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if function is converted:
        return converted(*args)
    if function is operator.pow and isinstance(args[0], Tensor) and isinstance(args[1], (int, float, np.number)):
        return call_lazy("**", "the operator **", *args)
    function = OPERATORS.get(function, function)
    if isinstance(function, np.ufunc):
        if function.signature:
            return call_lazy(function, name_of(function), *args, **kwargs)
        return call_lazy(np.ufunc, f"np.{function.__name__}", function, *args, **kwargs)
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return call_lazy(f"ufunc.{function.__name__}", name_of(function), ufunc, *args, **kwargs)
    return call_lazy(function, name_of(function), *args, **kwargs)


def _no_value(what: str, instead: str = "") -> Callable[..., NoReturn]:
    def refuse(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
        raise GraphError(
            f"{what} needs a value, but this tensor is lazy and has none until its plan runs. {instead}"
            + self.tape.how_to_read(self)
        )

    return refuse


class _NoLazyAttribute(UnsupportedError, AttributeError):
    """NumPy's arrays have this attribute, and lazy tensors don't."""


class Tensor(Operand):
    """A whole tensor that has been recorded but not computed. Use it as a NumPy array."""

    __slots__ = ("binding", "tape", "weak")

    def __init__(self, tape: Tape, value: Value, op: Op) -> None:
        self.tape = tape
        self.binding = Binding(value, op, tape.writes)
        self.weak: type | None = None
        """The type of Python number that it stands for, if any."""

    @property
    def value(self) -> Value:
        return self._current().value

    @property
    def op(self) -> Op:
        return self._current().op

    def _current(self) -> Binding:
        binding = self.binding
        if binding.checked != self.tape.writes:
            if binding.is_stale():
                base, view = binding.place
                fresh = view.type.get(Tensor(self.tape, base.value, base.op), view.starts)
                binding.value, binding.op = fresh.value, fresh.op
            binding.checked = self.tape.writes
        return binding

    @property
    def shape(self) -> Shape:
        return self.binding.value.spec.shape

    @property
    def dtype(self) -> DType:
        return self.binding.value.spec.dtype

    @property
    def layout(self) -> Layout | None:
        """The layout as written, which the compiler may improve on. None if made of constants alone."""
        written = self.tape.written_layout(self.value)
        return written and written.picks_as_sums()

    def to(self, layout: Layout) -> Tensor:
        """The same value in another layout, on this mesh or another."""
        fitted(layout, self.value.spec)
        return self.tape.record(To(layout), [self])[0]

    @property
    def at(self) -> Any:
        """`t.at[index].set(x)` and `.add(x)` give an updated tensor."""
        return call_lazy("at", "Tensor.at", detached(self))

    def __detach__(self) -> Tensor:
        """A copy, which shares nothing with this tensor."""
        current = self._current()
        return Tensor(self.tape, current.value, current.op) if type(self) is Tensor else self

    def __record__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_operator = function in OPERATORS
        if is_operator and getattr(args[-1], "__array_ufunc__", True) is None:
            return NotImplemented
        # Gradients and optimisers ask for the dtype that a tensor has already, once for every other op.
        is_copy = function is converted and args[1] is self.dtype and args[2:] == ("K", "unsafe")
        if is_copy and not self.binding.permuted:
            return self.__detach__()
        tape = self.tape
        args = tape.adopted(args)
        depth, has_subclass, by_columns = 0, False, kwargs.get("order") == "F"
        for arg in args:
            if isinstance(arg, Tensor):
                depth, has_subclass = max(depth, arg.binding.permuted), has_subclass or type(arg) is not Tensor
            elif type(arg) is str and arg == "F":
                by_columns = True
        if is_operator and has_subclass:
            # A subclass may have its own way with the ufunc.
            return OPERATORS[function](*args)
        kwargs = dict(zip(kwargs, tape.adopted(tuple(kwargs.values())))) if kwargs else kwargs
        result = _lazy_call(function, settled(function, args) if tape.has_weak else args, kwargs)
        result = detached(result)
        position = viewed_position(function) if function in VIEW_FUNCTIONS else len(args)
        if len(args) > position and isinstance(args[position], Tensor):
            if function in _SEVERAL and len(args) > 1:
                return tuple([function(arg) for arg in args])
            _note_views(function, args, kwargs, result, args[position].binding.permuted or function in PERMUTING)
        elif isinstance(result, Tensor):
            if tape.has_weak and is_operator and all(map(number_type, args)):
                result.weak = {"f": float, "i": int, "c": complex}.get(result.dtype.kind)
            if (depth or by_columns) and keeps_order(function):
                result.binding.note_origin(Origin(function, _bindings(args), kwargs, None), depth + 1)
        return result

    def __update__(self, write: Write, *operands: Any) -> None:
        base, view = self.binding.place
        if base.fixed:
            raise GraphError(base.fixed)
        if not view.type.writeable:
            raise ArgumentError("this view is read-only, as in NumPy. Write to its base, or to a .copy() of it.")
        tape, binding = self.tape, self.binding
        new = write.pure(detached(self), *tape.adopted(operands))
        whole = view.type.put(Tensor(tape, base.value, base.op), view.starts, new)
        value, op, whole_value, whole_op = new.value, new.op, whole.value, whole.op
        tape.writes += 1
        base.value, base.op, base.writes = whole_value, whole_op, base.writes or []
        base.writes.append((tape.writes, view))
        binding.anchor = binding.value = value
        binding.op, binding.checked = op, tape.writes

    def __augment__(self, write: Write, function: Function, other: Any) -> Any:
        if self.binding.fixed and isinstance(self.op, Variable):
            raise GraphError(
                f'an operator such as -= would only rebind the name of variable "{self.op.key}", not change '
                "it. Write g.assign(v, v - x)."
            )
        if self.weak:
            return function(self, other)
        base, view = self.binding.place
        if base.fixed or not view.type.writeable or not (self.ndim or base.stored):
            # Like NumPy's scalars, these don't change in place.
            result = detached(write.pure(self, *self.tape.adopted((other,))))
            if base.fixed and isinstance(base.op, Variable) and self.ndim and view.type.writeable:
                base.lost_write = user_line()
            return result
        # Another tensor, so that other names for this one keep the version that their gradients are taken by.
        twin = alias(base, view, self)
        twin.__update__(write, other)
        return twin

    def __strides__(self) -> tuple[int, ...]:
        return self.binding.place[1].type.strides

    def __foreign__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs or not isinstance(args[0], Tensor):
            raise refuse_numpy_target(name_of(function))
        raise UnsupportedError(no_lazy_form(name_of(function)))

    def __setitem__(self, index: Any, value: Any) -> None:
        base, view = self.binding.place
        index, value = self.tape.adopted((index, value))
        lazy_bounds = any(
            isinstance(end, Tensor) for item in _items(index) if type(item) is slice for end in _ends(item)
        )
        part = None if lazy_bounds else subscripted(*view, index)
        if part is None:
            self.__update__(SET_ITEMS, index, value)
            return
        if not (isinstance(value, Tensor) and value.binding.place == (base, part)):
            target = View(*part)
            alias(base, target, target.type.get(Tensor(self.tape, base.value, base.op), target.starts)).fill(value)
        self.binding.anchor = self.value

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"'Tensor' object has no attribute {name!r}")
            raise _NoLazyAttribute(no_lazy_form(f"Tensor.{name}"))

    def __format__(self, spec: str) -> str:
        return _no_value("formatting it as a number")(self) if spec else repr(self)

    __bool__ = _no_value("bool(), or an if,", "Choose between values with np.where or np.maximum. ")
    __array__ = _no_value(
        "making a NumPy array",
        "Leave out np.asarray, join tensors with np.stack, and index a NumPy array as g.constant(array)[t]. ",
    )
    __round__ = _no_value("round()", "Use np.round. ")
    __float__ = __int__ = __complex__ = __index__ = item = tolist = numpy = _no_value("converting it")

    def __repr__(self) -> str:
        return f"Tensor({self.binding.value.label}, shape={self.shape}, dtype={self.dtype})"


_SEVERAL = (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def _items(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _ends(item: slice) -> tuple[Any, ...]:
    return item.start, item.stop, item.step


def _bindings(args: tuple[Any, ...]) -> list[Any]:
    return [arg.binding if isinstance(arg, Tensor) else arg for arg in args]


def _note_views(function: Function, args: Any, kwargs: dict[str, Any], result: Any, permuted: int) -> None:
    for number, tensor in enumerate(result if isinstance(result, (list, tuple)) else [result]):
        tensor.binding.note_origin(Origin(function, _bindings(args), kwargs, number), int(permuted))


def alias(base: Binding, view: View, current: Tensor) -> Tensor:
    """A new tensor that is this view of the base, whose contents are those of `current`."""
    made = Tensor(current.tape, current.value, current.op)
    made.binding.lie_in(base, view)
    made.binding.permuted = 1
    return made


def detached(result: Any) -> Any:
    """Results that share nothing with their arguments, as a lazy form may hand one back or a view of one."""
    if isinstance(result, Tensor):
        return result.__detach__()
    if type(result) in (list, tuple):
        return type(result)(map(detached, result))
    return result
