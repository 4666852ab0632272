"""What jagged and sparse inputs share, and the jagged input itself."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from boxing.errors import UnsupportedError
from boxing.ir import Array, DType, Shape, Shard, Spec
from boxing.ir.structure import Input
from boxing.layouts import Layout
from boxing.ops.local import Local
from boxing.recording import Tape, Tensor
from boxing.sparse.extra import import_extra
from boxing.sparse.formats import INT64, Rows
from boxing.sparse.values import Block


def loops(needed_by: str = "a sparse op") -> ModuleType:
    return import_extra("boxing.sparse.loops", needed_by)


class NotDense:
    """Refuses what a tensor would take. Left to Python, `x == 0` would be a silent False."""

    def refuse(self) -> NoReturn:
        raise NotImplementedError

    def _refusing(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.refuse()

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __bool__ = __neg__ = __abs__ = _refusing
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __rmatmul__ = _refusing
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusing
    astype = dot = max = mean = min = std = sum = toarray = _refusing
    __hash__ = object.__hash__


class RaggedInput(NotDense):
    """Not a tensor: only the ops that are made for it take it."""

    _USES = ""

    def __init__(self, tape: Tape, rows: Rows) -> None:
        self.rows = rows
        (packets,) = tape.record(Input(rows.name, rows.spec, rows.by_shard, packer=rows))
        self.operand = packets, rows.by_shard

    @property
    def shape(self) -> Shape:
        return self.rows.shape

    @property
    def dtype(self) -> DType:
        return self.rows.dtype

    @property
    def layout(self) -> Layout:
        return self.rows.layout

    @property
    def capacity(self) -> int:
        return self.rows.capacity

    def refuse(self) -> NoReturn:
        raise UnsupportedError(f'input "{self.rows.name}" is not a dense tensor. Use it in {self._USES}.')

    def __repr__(self) -> str:
        settings = f"shape={self.shape}, dtype={self.dtype}, capacity={self.capacity}"
        return f"{type(self).__name__}({self.rows.name}, {settings})"


@dataclass(frozen=True)
class OnRows(Local):
    """An op whose first argument is the packets of a ragged input."""

    rows: Rows

    def describe(self) -> str:
        return f"{self.name}[{self.rows.name}, capacity={self.rows.capacity}]"

    def block(self, shard: Shard, packets: Array) -> Block:
        return self.rows.unpack(packets[0], shard.args[0][0][0])


class BagLengths(OnRows):
    def kernel(self, shard: Shard, packets: Array, out: Array) -> None:
        offsets = self.rows.offsets(packets[0], shard.args[0][0][0])
        np.subtract(offsets[1:], offsets[:-1], out)


@dataclass(frozen=True)
class UnpaddedLengths(OnRows):
    padding: int

    def kernel(self, shard: Shard, packets: Array, out: Array) -> None:
        bags = self.block(shard, packets)
        out[...] = np.diff(bags.only(bags.values != self.padding).offsets)


class Jagged(RaggedInput):
    """A batch of bags, each a list of ids or of weights. `g.jagged_input` makes one."""

    _USES = "bx.embedding_bag or bx.embedding, or take its .lengths"

    @property
    def lengths(self) -> Tensor:
        """The number of values in each bag."""
        return BagLengths.record([self.operand], Spec(self.shape, INT64), self.layout, self.rows)
