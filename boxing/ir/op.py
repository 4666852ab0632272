"""The base class of ops: all that the compiler knows about an operation stands in one subclass."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import UnsupportedError
from boxing.ir.caching import weak_cache
from boxing.ir.rule import Rule
from boxing.ir.spec import Spec
from boxing.ir.strategies import Strategy, strategies_from_rule
from boxing.ir.traits import Traits
from boxing.layouts import Box, Layout, box_shape
from boxing.layouts.strided import Strided

Array = np.ndarray[Any, Any]


class Shard(NamedTuple):
    """Which part of each argument and result a kernel has: a (start, stop) for each dim."""

    rank: int
    args: tuple[Box, ...]
    results: tuple[Box, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result's shard."""
        return box_shape(self.results[0])


class Aliasing(NamedTuple):
    """Says that an op's result is a view of its only argument."""

    needs_contiguous: bool = False
    """A strided argument goes through the kernel instead."""
    keeps_contiguous: bool = False
    """The view of a contiguous argument is contiguous on every rank."""


class Example(NamedTuple):
    """A use of an op for the rule checker: `function(*tensors)` must equal `reference(*arrays)`.

    With no reference, `function` is plain NumPy code and is its own.
    """

    function: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    dtypes: Sequence[Any] = ("float64", "int8")
    """Each entry is one trial: a dtype for all the arguments, or a tuple with one for each."""
    reference: Callable[..., Any] | None = None


class Op(Traits):
    """Subclass this as a frozen dataclass whose fields are the op's parameters.

    `infer`, `rule` and `kernel` are required. Equal ops on the same arguments must give the same
    result, as the compiler keeps only one of them.
    """

    @property
    def name(self) -> str:
        return _snake_case(type(self).__name__)

    def infer(self, *args: Any, **kwargs: Any) -> Spec | Sequence[Spec]:
        """The results' shapes and dtypes, from one `Spec` for each argument."""
        raise UnsupportedError(f"the op {self.name} has no infer method. Define it.")

    def rule(self, *args: Any, **kwargs: Any) -> Rule:
        """The sharding rule, from one `Spec` for each argument."""
        raise UnsupportedError(f"the op {self.name} has no rule method. Define it.")

    def kernel(self, *args: Any, **kwargs: Any) -> None:
        """`kernel(shard, *arrays, out)` fills `out`, a C-contiguous array or a tuple of several.

        The arrays may be strided or empty, and must not be changed. A kernel is skipped when all
        its results are empty.
        """
        raise UnsupportedError(f"the op {self.name} has no kernel method. Define it.")

    def gradient(self, *args: Any, **kwargs: Any) -> Sequence[Any]:
        """`gradient(grad, result, *tensors)` records each argument's gradient, or gives None for it.

        With several results, `grad` and `result` are tuples, and a gradient in `grad` may be None.
        """
        raise UnsupportedError(f"{self.name} has no gradient. Define one, or use bx.stop_gradient.")

    def flops(self, *args: Any, **kwargs: Any) -> float:
        """Arithmetic on the whole tensors beyond one pass over their memory, from their `Spec`s."""
        return 0.0

    @classmethod
    def examples(cls) -> Iterable[Example]:
        return ()

    # The rest are for ops that need more than a rule and a kernel.

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        """The call to make in every run. The arrays keep their addresses, so work can be done here once."""
        return partial(self.kernel, shard, *args, out=outs[0] if len(outs) == 1 else tuple(outs))

    def aliasing(self, arg: Spec) -> Aliasing | None:
        """Not None for an op of one argument that defines `view`."""
        return None

    def view(self, shard: Shard, arg: Strided) -> Strided:
        raise NotImplementedError

    def overwritable(self, count: int) -> Sequence[int]:
        """Which of the `count` arguments may be the very same array as `out`."""
        return range(count) if self.elementwise else ()

    def in_place_result(self, position: int, results: int) -> int | None:
        """Which of the results may be the very same array as that overwritable argument."""
        return 0 if results == 1 else None

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """See `strategies_from_rule`. Layouts that an override returns must be fitted to their shapes."""
        return strategies_from_rule(self.rule(*args), args, result_specs(self, args), given, wish)

    def describe(self) -> str:
        """The op and its parameters, the same in every process."""
        fields: Iterable[dataclasses.Field[Any]] = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        shown = [f"{field.name}={_show(getattr(self, field.name))}" for field in fields if field.repr]
        return f"{self.name}[{', '.join(shown)}]" if shown else self.name


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", name.lstrip("_")).lower()


def _show(parameter: object) -> str:
    if isinstance(parameter, Op):
        return parameter.describe()
    if isinstance(parameter, tuple):
        return f"({', '.join(map(_show, parameter))})"
    if callable(parameter):
        return str(getattr(parameter, "__name__", type(parameter).__name__))
    return re.sub(r" at 0x\w+", "", str(parameter))


def result_specs(op: Op, args: Sequence[Spec]) -> tuple[Spec, ...]:
    inferred = op.infer(*args)
    return (inferred,) if isinstance(inferred, Spec) else tuple(inferred)


@weak_cache
def strategies_of(
    op: Op, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None = None
) -> tuple[Strategy, ...]:
    return op.strategies(args, given, wish)
