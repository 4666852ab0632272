"""Loops, variables and strided memory in LLVM's text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from boxing.backends.llvm.vector_ops import BOOL, LANES, Code, Vector, element_type, vector_type
from boxing.ir import DType

_BYTE: DType = np.dtype(np.uint8)
_MASK = vector_type(BOOL)


class Run(NamedTuple):
    """Evenly spaced elements in memory."""

    pointer: str
    stride: int
    """In bytes."""
    dtype: DType


def _stored(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


def _suffix(dtype: DType) -> str:
    return f"v{LANES}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


class Function(Code):
    """By default, a function of one argument: a table of addresses."""

    def __init__(self, parameters: str = "ptr %table") -> None:
        super().__init__()
        self._parameters = parameters
        self._variables: list[str] = []

    def text(self) -> str:
        body = [*self._variables, *self.lines, "ret void"]
        return "\n".join([*self.declarations, f"define void @kernel({self._parameters}) nounwind {{", *body, "}"])

    def address(self, index: int) -> str:
        return self.value(f"load ptr, ptr {self.value(f'getelementptr ptr, ptr %table, i64 {index}')}")

    def variable(self, kind: str) -> str:
        name = f"%s{len(self._variables)}"
        self._variables.append(f"{name} = alloca {kind}")
        return name

    def get(self, variable: str, dtype: DType) -> Vector:
        return self.vector(f"load {vector_type(dtype)}, ptr {variable}", dtype)

    def set(self, variable: str, value: Vector | str) -> None:
        self.lines.append(f"store {value}, ptr {variable}")

    def array(self, kind: str, values: list[str]) -> str:
        variable = self.variable(f"[{len(values)} x {kind}]")
        for index, value in enumerate(values):
            self.set(self.value(f"getelementptr {kind}, ptr {variable}, i64 {index}"), f"{kind} {value}")
        return variable

    @contextmanager
    def loop(self, stop: int | str, step: int | str = 1) -> Iterator[str]:
        """A loop over `range(0, stop, step)`, which is not empty."""
        counter, label = self.variable("i64"), f"loop{len(self.lines)}"
        self.set(counter, "i64 0")
        self.lines += [f"br label %{label}", f"{label}:"]
        index = self.value(f"load i64, ptr {counter}")
        yield index
        following = self.value(f"add i64 {index}, {step}")
        self.set(counter, f"i64 {following}")
        more = self.value(f"icmp ult i64 {following}, {stop}")
        self.lines += [f"br i1 {more}, label %{label}, label %{label}.end", f"{label}.end:"]

    def advanced(self, pointer: str, index: str | int, stride: int) -> str:
        if not stride or not index:
            return pointer
        return self.value(f"getelementptr i8, ptr {pointer}, i64 {self.value(f'mul i64 {index}, {stride}')}")

    def skipping(self, run: Run, count: str | int) -> Run:
        return run._replace(pointer=self.advanced(run.pointer, count, run.stride))

    def first_lanes(self, count: int) -> Vector:
        lanes = ", ".join(f"i1 {int(lane < count)}" for lane in range(LANES))
        return self.vector(f"bitcast {_MASK} <{lanes}> to {_MASK}", BOOL)

    def splat(self, element: str, name: str) -> str:
        kind = f"<{LANES} x {element}>"
        first = self.value(f"insertelement {kind} poison, {element} {name}, i32 0")
        return self.value(f"shufflevector {kind} {first}, {kind} poison, <{LANES} x i32> zeroinitializer")

    def load(self, run: Run, count: int) -> Vector:
        """The lanes past `count` hold zeros or copies, and no memory is touched for them."""
        dtype = _stored(run.dtype)
        if not run.stride or count == 1:
            one = element_type(dtype)
            name = self.splat(one, self.value(f"load {one}, ptr {run.pointer}, align 1"))
        elif run.stride == dtype.itemsize and count == LANES:
            name = self.value(f"load {vector_type(dtype)}, ptr {run.pointer}, align 1")
        else:
            return self.load_masked(run, self.first_lanes(count))
        return self.convert(Vector(name, dtype), run.dtype)

    def load_masked(self, run: Run, mask: Vector) -> Vector:
        dtype = _stored(run.dtype)
        kind, how, source = vector_type(dtype), f"load.{_suffix(dtype)}.p0", f"ptr {run.pointer}"
        if run.stride != dtype.itemsize:
            offsets = ", ".join(f"i64 {lane * run.stride}" for lane in range(LANES))
            pointers = self.value(f"getelementptr i8, {source}, <{LANES} x i64> <{offsets}>")
            how, source = f"gather.{_suffix(dtype)}.v{LANES}p0", f"<{LANES} x ptr> {pointers}"
        name = self.intrinsic(kind, f"masked.{how}", source, "i32 1", str(mask), f"{kind} zeroinitializer")
        return self.convert(Vector(name, dtype), run.dtype)

    def store(self, run: Run, value: Vector, count: int) -> None:
        """Stores the masked lanes in contiguous elements."""
        value = self.convert(value, _stored(run.dtype))
        if count == 1:
            first = self.value(f"extractelement {value}, i32 0")
            self.lines.append(f"store {element_type(value.dtype)} {first}, ptr {run.pointer}, align 1")
        elif count == LANES:
            self.lines.append(f"store {value}, ptr {run.pointer}, align 1")
        else:
            self.store_masked(run.pointer, value, self.first_lanes(count))

    def store_masked(self, pointer: str, value: Vector, mask: Vector) -> None:
        name = f"masked.store.{_suffix(value.dtype)}.p0"
        self.intrinsic("void", name, str(value), f"ptr {pointer}", "i32 1", str(mask))

    def prefetch(self, pointer: str) -> None:
        self.intrinsic("void", "prefetch.p0", f"ptr {pointer}", "i32 0", "i32 2", "i32 1")
