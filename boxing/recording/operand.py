"""NumPy's operators and methods, shared by tensors and lazy arrays. Each leads to one of a few hooks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from boxing.errors import GraphError, ShapeError
from boxing.ir import DType, Shape
from boxing.layouts import Layout
from boxing.recording.dispatch import converted
from boxing.recording.view_functions import memory_order
from boxing.recording.writes import (
    ASSIGN,
    UFUNC_AT,
    WRITING_FUNCTIONS,
    Write,
    augmented,
    call_into,
    is_lazy,
    out_position,
)

Function = Callable[..., Any]
NO_KEYWORDS: dict[str, Any] = {}
T = TypeVar("T")


class _Method(Protocol):
    """A method that returns an operand of its owner's class."""

    def __get__(self, instance: T, owner: Any) -> Callable[..., T]: ...


def _method(function: Function) -> _Method:
    def method(self: Operand, *args: Any, **kwargs: Any) -> Any:
        return self.__dispatch__(function, (self, *args), kwargs)

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return cast(_Method, method)


def _unary(function: Function) -> Callable[[Any], Any]:
    return lambda self: self.__record__(function, (self,), NO_KEYWORDS)


def _binary(function: Function) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__record__(function, (self, other), NO_KEYWORDS)


def _reflected(function: Function) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__record__(function, (other, self), NO_KEYWORDS)


def _arithmetic(function: Function) -> tuple[Callable[[Any, Any], Any], ...]:
    write = augmented(function)
    return _binary(function), _reflected(function), lambda self, other: self.__augment__(write, function, other)


def _require_view(array: Operand, shape: Any, order: Any = "C", copy: bool = False) -> None:
    try:
        np.reshape(as_strided(np.empty(1, "V1"), array.shape, array.__strides__()), shape, order=order, copy=False)
    except ValueError as error:
        raise ShapeError(f"{array.shape} can't be viewed as {shape}: {error} Leave out copy=False.") from None


class Operand:
    """The hooks have dunder names, so that they stay out of the attributes that users see."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def layout(self) -> Layout | None:
        raise NotImplementedError

    def to(self, layout: Layout) -> Self:
        raise NotImplementedError

    def __record__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call that writes nothing. It is a view where NumPy's would be."""
        raise NotImplementedError

    def __update__(self, write: Write, *operands: Any) -> None:
        """Change the contents, for every array that shares them."""
        raise NotImplementedError

    def __augment__(self, write: Write, function: Function, other: Any) -> Any:
        """An operator such as +=. `function` is its plain form."""
        raise NotImplementedError

    def __foreign__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call that writes into a NumPy array, or in a way that can't be recorded."""
        raise NotImplementedError

    def __strides__(self) -> tuple[int, ...]:
        """As NumPy would have them, in elements or in bytes."""
        raise NotImplementedError

    def __dispatch__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in WRITING_FUNCTIONS:
            if not (args and is_lazy(args[0])):
                return self.__foreign__(function, args, kwargs)
            return WRITING_FUNCTIONS[function](*args, **kwargs)
        if function is np.ravel and type(order := kwargs.get("order", args[-1])) is str and order in ("A", "K"):
            dims = memory_order(self.__strides__())
            if order == "A" and dims != tuple(reversed(range(self.ndim))):
                dims = None
            args, kwargs = (self.transpose(dims) if dims else self,), NO_KEYWORDS
        if function is np.reshape and kwargs.get("copy") is False:
            _require_view(self, *args[1:], **kwargs)
        if function is np.astype:
            return args[0].astype(*args[1:], copy=kwargs.get("copy", True))
        if len(args) > 1 and not isinstance(function, np.ufunc) and len(args) == out_position(function) + 1:
            args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
        if "out" in kwargs:
            out, rest = kwargs["out"], {name: value for name, value in kwargs.items() if name != "out"}
            if out is None:
                return self.__record__(function, args, rest)
            if not all(each is None or is_lazy(each) for each in (out if isinstance(out, tuple) else [out])):
                return self.__foreign__(function, args, kwargs)
            return call_into(out, function, args, rest)
        return self.__record__(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return self.__dispatch__(ufunc, inputs, kwargs) if kwargs else self.__record__(ufunc, inputs, kwargs)
        if method != "at":
            return self.__dispatch__(getattr(ufunc, method), inputs, kwargs)
        if ufunc in UFUNC_AT and is_lazy(inputs[0]):
            return inputs[0].__update__(UFUNC_AT[ufunc], *inputs[1:])
        return self.__foreign__(ufunc.at, inputs, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        return self.__dispatch__(function, args, kwargs)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    __add__, __radd__, __iadd__ = _arithmetic(operator.add)
    __sub__, __rsub__, __isub__ = _arithmetic(operator.sub)
    __mul__, __rmul__, __imul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__, __imod__ = _arithmetic(operator.mod)
    __pow__, __rpow__, __ipow__ = _arithmetic(operator.pow)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(operator.matmul)
    __and__, __rand__, __iand__ = _arithmetic(operator.and_)
    __or__, __ror__, __ior__ = _arithmetic(operator.or_)
    __xor__, __rxor__, __ixor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(operator.rshift)
    __divmod__, __rdivmod__ = _binary(divmod), _reflected(divmod)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)
    __hash__ = object.__hash__

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    choose = _method(np.choose)
    clip = _method(np.clip)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    put = _method(np.put)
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

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: Any = True
    ) -> Self:
        if not copy and order in "KA" and self.dtype == dtype:
            return self
        result: Self = self.__record__(converted, (self, dtype, order, casting), NO_KEYWORDS)
        return result

    def copy(self, order: str = "C") -> Self:
        result: Self = self.__record__(np.copy, (self, order), NO_KEYWORDS)
        return result

    def conjugate(self) -> Any:
        return self.__record__(np.conjugate, (self,), NO_KEYWORDS) if self.dtype.kind == "c" else self

    conj = conjugate

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return self.__dispatch__(np.compress, (condition, self, axis), NO_KEYWORDS)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def reshape(self, *shape: Any, **kwargs: Any) -> Self:
        result: Self = self.__dispatch__(np.reshape, (self, shape[0] if len(shape) == 1 else shape), kwargs)
        return result

    def transpose(self, *axes: Any) -> Any:
        return self.__record__(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), NO_KEYWORDS)

    def fill(self, value: Any) -> None:
        self.__update__(ASSIGN, value)

    def sort(self, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
        self.__update__(ASSIGN, self.__record__(np.sort, (self, operator.index(axis)), NO_KEYWORDS))

    def partition(self, kth: Any, axis: int = -1) -> None:
        self.__update__(ASSIGN, self.__record__(np.partition, (self, kth, operator.index(axis)), NO_KEYWORDS))

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Any:
        return self.__record__(np.real, (self,), NO_KEYWORDS)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return self.__record__(np.imag, (self,), NO_KEYWORDS)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise GraphError(f"an array of {self.dtype} has no imaginary part to set. Give it a complex dtype.")
        self.imag[...] = value

    def __getitem__(self, index: Any) -> Self:
        result: Self = self.__record__(operator.getitem, (self, index), NO_KEYWORDS)
        return result

    def __len__(self) -> int:
        if not self.shape:
            raise GraphError("a 0-d tensor has no length and no rows. Use it as a scalar.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")
