"""Loops, variables and strided memory in LLVM's text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from boxing.backends.llvm.vector_ops import BOOL, LANES, Code, Vector, element_type, part_dtype, vector_type, width
from boxing.ir import DType

_BYTE: DType = np.dtype(np.uint8)
_MASK = vector_type(BOOL)


Count = int | str
"""A number that is known now, or the name of one that is known when the code runs."""


class Run(NamedTuple):
    """Evenly spaced elements in memory."""

    pointer: str
    stride: int
    """In bytes."""
    dtype: DType


Lanes = int | Vector
"""How many lanes are in use, or a mask of them."""


def _stored(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


def _suffix(dtype: DType) -> str:
    return f"v{width(dtype)}{'f' if dtype.kind in 'fc' else 'i'}{8 * part_dtype(dtype).itemsize}"


def _short_type(dtype: DType, count: int) -> tuple[str, int]:
    """Of the first lanes, with its number of elements. Moving it in plain pieces is much faster than with a mask."""
    used = count * width(dtype) // LANES
    return f"<{used} x {element_type(dtype)}>", used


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

    def integer(self, index: int) -> str:
        return self.value(f"load i64, ptr {self.value(f'getelementptr i64, ptr %table, i64 {index}')}")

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

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        label = f"when{len(self.lines)}"
        self.lines += [f"br i1 {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def unless_zero(self, count: Count) -> AbstractContextManager[None]:
        return nullcontext() if isinstance(count, int) else self.when(self.value(f"icmp ne i64 {count}, 0"))

    @contextmanager
    def chunks(self, length: Count, step: int) -> Iterator[tuple[Count, Count]]:
        """A loop that cuts `length`, which is not 0, into steps. It gives the start and the length of each."""
        if isinstance(length, int) and length <= step:
            yield 0, length
            return
        with self.loop(length, step) as start:
            if step == 1 or (isinstance(length, int) and not length % step):
                yield start, step
            else:
                left = self.value(f"sub i64 {length}, {start}")
                yield start, self.intrinsic("i64", "umin.i64", f"i64 {left}", f"i64 {step}")

    def advanced(self, pointer: str, index: Count, stride: Count) -> str:
        if not stride or not index:
            return pointer
        return self.value(f"getelementptr i8, ptr {pointer}, i64 {self.value(f'mul i64 {index}, {stride}')}")

    def skipping(self, run: Run, count: str | int) -> Run:
        return run._replace(pointer=self.advanced(run.pointer, count, run.stride))

    def first_lanes(self, count: int) -> Vector:
        lanes = ", ".join(f"i1 {int(lane < count)}" for lane in range(LANES))
        return self.vector(f"bitcast {_MASK} <{lanes}> to {_MASK}", BOOL)

    def below(self, count: object) -> Vector:
        """Which lanes come before `count`, which may be anything that fits 32 bits."""
        lanes, kind = ", ".join(f"i32 {lane}" for lane in range(LANES)), f"<{LANES} x i32>"
        limit = self.splat("i32", self.value(f"trunc i64 {count} to i32"))
        return self.vector(f"icmp slt {kind} <{lanes}>, {limit}", BOOL)

    def mask(self, lanes: Lanes) -> Vector:
        return self.first_lanes(lanes) if isinstance(lanes, int) else lanes

    def splat(self, element: str, name: str) -> str:
        kind = f"<{LANES} x {element}>"
        first = self.value(f"insertelement {kind} poison, {element} {name}, i32 0")
        return self.value(f"shufflevector {kind} {first}, {kind} poison, <{LANES} x i32> zeroinitializer")

    def load(self, run: Run, count: Lanes) -> Vector:
        """The lanes past `count` hold zeros or copies, and no memory is touched for them."""
        dtype = _stored(run.dtype)
        if (not run.stride or count == 1) and dtype.kind == "c":
            pair = f"<2 x {element_type(dtype)}>"
            both = f"{pair} {self.value(f'load {pair}, ptr {run.pointer}, align 1')}"
            name = self.shuffle(both, both, [0, 1] * LANES)
        elif not run.stride or count == 1:
            one = element_type(dtype)
            name = self.splat(one, self.value(f"load {one}, ptr {run.pointer}, align 1"))
        elif run.stride == dtype.itemsize and count == LANES:
            name = self.value(f"load {vector_type(dtype)}, ptr {run.pointer}, align 1")
        elif run.stride == dtype.itemsize and isinstance(count, int):
            kind, used = _short_type(dtype, count)
            loaded = self.value(f"load {kind}, ptr {run.pointer}, align 1")
            order = [min(each, used) for each in range(width(dtype))]
            name = self.shuffle(f"{kind} {loaded}", f"{kind} zeroinitializer", order)
        else:
            return self.load_masked(run, self.mask(count))
        return self.convert(Vector(name, dtype), run.dtype)

    def load_masked(self, run: Run, mask: Vector) -> Vector:
        dtype = _stored(run.dtype)
        kind, how, source = vector_type(dtype), f"load.{_suffix(dtype)}.p0", f"ptr {run.pointer}"
        if run.stride != dtype.itemsize:
            count, parts = width(dtype), range(0, dtype.itemsize, part_dtype(dtype).itemsize)
            offsets = ", ".join(f"i64 {lane * run.stride + part}" for lane in range(LANES) for part in parts)
            pointers = self.value(f"getelementptr i8, {source}, <{count} x i64> <{offsets}>")
            how, source = f"gather.{_suffix(dtype)}.v{count}p0", f"<{count} x ptr> {pointers}"
        bits = self.mask_for(mask, dtype)
        name = self.intrinsic(kind, f"masked.{how}", source, "i32 1", bits, f"{kind} zeroinitializer")
        return self.convert(Vector(name, dtype), run.dtype)

    def store(self, run: Run, value: Vector, count: Lanes) -> None:
        """Stores the masked lanes in contiguous elements."""
        value = self.convert(value, _stored(run.dtype))
        if count == 1 and value.dtype.kind != "c":
            first = self.value(f"extractelement {value}, i32 0")
            self.lines.append(f"store {element_type(value.dtype)} {first}, ptr {run.pointer}, align 1")
        elif count == LANES:
            self.lines.append(f"store {value}, ptr {run.pointer}, align 1")
        elif isinstance(count, int):
            kind, used = _short_type(value.dtype, count)
            self.lines.append(f"store {kind} {self.shuffle(value, value, range(used))}, ptr {run.pointer}, align 1")
        else:
            self.store_masked(run.pointer, value, count)

    def store_masked(self, pointer: str, value: Vector, mask: Vector) -> None:
        name = f"masked.store.{_suffix(value.dtype)}.p0"
        self.intrinsic("void", name, str(value), f"ptr {pointer}", "i32 1", self.mask_for(mask, value.dtype))

    def prefetch(self, pointer: str) -> None:
        self.intrinsic("void", "prefetch.p0", f"ptr {pointer}", "i32 0", "i32 2", "i32 1")
