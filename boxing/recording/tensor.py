"""The lazy tensor. Its operators and methods lead to the lazy forms of NumPy's functions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from boxing.errors import GraphError, UnsupportedError
from boxing.ir import DType, Op, Shape, Value
from boxing.ir.spec import fitted
from boxing.ir.structure import To, Variable
from boxing.layouts import Layout
from boxing.recording.aliases import VIEW_FUNCTIONS, as_views, is_basic, note_write, unshared
from boxing.recording.dispatch import call_lazy, no_lazy_form

if TYPE_CHECKING:
    from boxing.recording.tape import Tape

_Unary = Callable[["Tensor"], "Tensor"]
_Binary = Callable[["Tensor", Any], "Tensor"]


def _call(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    result = call_lazy(function, name, *args, **kwargs)
    return as_views(args[0], result) if function in VIEW_FUNCTIONS and args else result


def _method(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _call(function, f"Tensor.{function.__name__}", self, *args, **kwargs)  # type: ignore[no-any-return]

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _unary(ufunc: np.ufunc) -> _Unary:
    return lambda self: ufunc(self)


def _binary(ufunc: Callable[[Any, Any], Any]) -> _Binary:
    return lambda self, other: ufunc(self, other)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, Tensor) and isinstance(exponent, int | float | np.number):
        return call_lazy("**", "the operator **", base, exponent)
    return np.power(base, exponent)


def _arithmetic(ufunc: Callable[[Any, Any], Any]) -> tuple[_Binary, _Binary, _Binary]:
    """The plain, reflected and augmented operators."""

    def augmented(self: Tensor, other: Any) -> Tensor:
        if isinstance(self.op, Variable):
            raise GraphError(
                f'an operator such as -= would only rebind the name of variable "{self.op.key}", not change '
                "it. Write g.assign(v, v - x)."
            )
        # As in NumPy, the target keeps its shape and dtype.
        result: Tensor = call_lazy("augmented", "an augmented assignment", self, ufunc(self, other))
        # NumPy's scalars don't change in place either.
        if self.ndim:
            note_write(self)
        return result

    return _binary(ufunc), lambda self, other: ufunc(other, self), augmented


def _no_value(what: str, instead: str = "") -> Callable[..., NoReturn]:
    def refuse(self: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
        raise GraphError(
            f"{what} needs a value, but this tensor is lazy and has none until its plan runs. {instead}"
            "To read the value, make it an output with g.output."
        )

    return refuse


class _NoLazyAttribute(UnsupportedError, AttributeError):
    """NumPy's arrays have this attribute, and lazy tensors don't."""


class Tensor:
    """A whole tensor that has been recorded but not computed. Use it as a NumPy array."""

    __slots__ = ("_augmented_at", "_base", "_views", "op", "tape", "value")

    def __init__(self, tape: Tape, value: Value, op: Op) -> None:
        self.tape = tape
        self.value = value
        self.op = op
        self._augmented_at = ""
        """The line of an operator such as += after which NumPy would have changed this tensor."""
        self._base: Tensor | None = None
        self._views: list[Tensor] = []

    @property
    def shape(self) -> Shape:
        return self.value.spec.shape

    @property
    def dtype(self) -> DType:
        return self.value.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.value.spec.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def layout(self) -> Layout | None:
        """The layout as written, which the compiler may improve on. None if made of constants alone."""
        written = self.tape.written_layout(self.value)
        return written and written.picks_as_sums()

    def to(self, layout: Layout) -> Tensor:
        """The same value in another layout, on this mesh or another."""
        fitted(layout, self.value.spec)
        return self.tape.record(To(layout), [self])[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            raise UnsupportedError(
                f"np.{ufunc.__name__} can't write a lazy result into out=, or into a NumPy array with an "
                "operator such as +=. Use the result that it returns, as in a = a + t."
            )
        if method != "__call__":
            return call_lazy(f"ufunc.{method}", f"np.{ufunc.__name__}.{method}", ufunc, *inputs, **kwargs)
        if ufunc.signature:
            return call_lazy(ufunc, f"np.{ufunc.__name__}", *inputs, **kwargs)
        return call_lazy(np.ufunc, f"np.{ufunc.__name__}", ufunc, *inputs, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, f"{function.__module__}.{function.__name__}", *args, **kwargs)

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = _arithmetic(_power)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = _arithmetic(np.divmod)[:2]
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __hash__ = object.__hash__

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    astype = _method(np.astype)
    clip = _method(np.clip)
    conj = conjugate = _unary(np.conjugate)
    copy = _method(np.copy)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    def flatten(self, order: str = "C") -> Tensor:
        return self.ravel(order).copy()

    def reshape(self, *shape: Any, **kwargs: Any) -> Tensor:
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Tensor:
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Tensor:
        return _method(np.real)(self)

    @property
    def imag(self) -> Tensor:
        return _method(np.imag)(self)

    @property
    def at(self) -> Any:
        """`t.at[index].set(x)` and `.add(x)` give an updated tensor."""
        return call_lazy("at", "Tensor.at", self)

    def __getitem__(self, index: Any) -> Tensor:
        result: Tensor = call_lazy(operator.getitem, "indexing", self, index)
        return as_views(self, result) if is_basic(index) else result

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise GraphError("a lazy tensor can't be changed in place. Write t = t.at[index].set(x).")

    def __len__(self) -> int:
        if not self.shape:
            raise GraphError("a 0-d tensor has no length and no rows. Use it as a scalar.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __deepcopy__(self, memo: Any) -> Tensor:
        return unshared(self)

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
        return f"Tensor({self.value.label}, shape={self.shape}, dtype={self.dtype})"
