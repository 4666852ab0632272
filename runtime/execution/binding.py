"""Turns the steps that one rank does alone into calls with nothing left to decide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.backend import Backend
from boxing.backends.calls import call_each
from boxing.errors import short_line
from boxing.ir import Array, DType, Node
from boxing.ir.spec import accumulator
from boxing.layouts import PICK
from boxing.runtime.execution.memory import Memory, allocate, as_bytes
from boxing.runtime.execution.packets import bind_packet_copy
from boxing.schedule.steps import Compute, Copy, Reduce, Step

Thunk = Callable[[], object]

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}

# A block of the running total stays in the core's own cache while each source is added to it.
BLOCK_BYTES = 128 * 1024


class Bound(NamedTuple):
    """A step, ready to be called, with the node of the compiled program that it serves."""

    call: Thunk
    step: Step
    origin: Node | None


def name_origin(origin: Node | None) -> str:
    if origin is None:
        return "the start or end of the run"
    return f"{origin.op.name} ({short_line(origin.source)})" if origin.source else origin.op.name


def nothing() -> None:
    pass


def in_turn(calls: Sequence[Thunk]) -> Thunk:
    if len(calls) <= 1:
        return calls[0] if calls else nothing
    return partial(call_each, list(calls))


def bind_copy(source: Array, target: Array) -> Thunk:
    if source.size and source.dtype == target.dtype and source.flags.c_contiguous and target.flags.c_contiguous:
        # A memmove, at half of NumPy's overhead.
        return partial(as_bytes(target).data.__setitem__, slice(None), as_bytes(source).data)
    return partial(target.__setitem__, ..., source)


def _bind_ufunc(ufunc: np.ufunc, left: Array, right: Any, out: Array) -> Thunk:
    if ufunc in (np.maximum, np.minimum):
        return partial(ufunc, left, right, out=out)
    # Keywords cost time, but NumPy wants one for the two above.
    return partial(ufunc, left, right, out)


def _as_integers(floats: Array) -> list[Array]:
    parts = [floats.real, floats.imag] if floats.dtype.kind == "c" else [floats]
    return [part.view(f"i{part.itemsize}") for part in parts]


def _blocks(shape: tuple[int, ...], limit: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cut an array into parts of at most `limit` elements."""
    row = int(np.prod(shape[1:]))
    if row <= limit:
        yield from ((slice(start, start + limit // row),) for start in range(0, shape[0], limit // row))
    else:
        for start in range(shape[0]):
            yield from ((slice(start, start + 1), *rest) for rest in _blocks(shape[1:], limit))


class LocalBinder:
    """Binds `Compute`, `Copy` and `Reduce` steps that never run at the same time."""

    def __init__(self, memory: Memory, backend: Backend) -> None:
        self._memory, self._backend, self._reducer = memory, backend, Reducer()

    def bind(self, step: Compute | Copy | Reduce) -> Thunk:
        memory = self._memory
        if isinstance(step, Copy):
            return (bind_packet_copy if step.varlen else bind_copy)(memory[step.source], memory[step.target])
        if isinstance(step, Reduce):
            return self._reducer.bind(step, [memory[ref] for ref in step.sources], memory[step.target])
        outs = [memory[ref] for ref in step.outs]
        if not any(out.size for out in outs):
            return nothing
        return self._backend.bind(step.op, step.shard, [memory[ref] for ref in step.args], outs)


class Reducer:
    """Binds reductions that never run at the same time, so they can share scratch."""

    def __init__(self) -> None:
        self._scratch: dict[int, Array] = {}

    def bind(self, step: Reduce, sources: list[Array], target: Array) -> Thunk:
        """The arrays stand for the step's own."""
        if not target.size:
            return nothing
        if step.reduction == PICK and target.real.itemsize > 8:
            # No integer is as wide as a long double, and adding -0.0 keeps its value.
            step = step._replace(reduction="sum")
        elif step.reduction == PICK:
            # Read as a signed integer, the -0.0 that stands for a missing element is less than any other float.
            parts = zip(*map(_as_integers, (target, *sources)))
            return in_turn([self.bind(step._replace(reduction="max"), rest, first) for first, *rest in parts])
        if all(array.flags.c_contiguous for array in (*sources, target)):
            sources, target = [source.reshape(-1) for source in sources], target.reshape(-1)
        work = accumulator(target.dtype)
        converts = any(array.dtype != work for array in (*sources, target))
        if len(sources) == 2 and not converts and step.scale_each == step.divide_after == 1:
            return _bind_ufunc(UFUNCS[step.reduction], sources[0], sources[1], target)
        return in_turn(
            [
                call
                for index in _blocks(target.shape, BLOCK_BYTES // work.itemsize)
                for call in self._reduce_block(step, [source[index] for source in sources], target[index], work)
            ]
        )

    def _reduce_block(self, step: Reduce, sources: list[Array], target: Array, work: DType) -> Iterator[Thunk]:
        total = target if target.dtype == work else self._block(0, target, work)
        so_far = None
        for source in sources:
            term = source
            if source.dtype != work or step.scale_each != 1:
                spare = total if so_far is None else self._block(1, target, work)
                if source.dtype != work:
                    yield bind_copy(source, spare)
                    term = spare
                if step.scale_each != 1:
                    yield _bind_ufunc(np.multiply, term, np.array(work.type(1) / step.scale_each), spare)
                    term = spare
            if so_far is not None:
                yield _bind_ufunc(UFUNCS[step.reduction], so_far, term, total)
            so_far = term if so_far is None else total
        assert so_far is not None
        if step.divide_after != 1:
            yield _bind_ufunc(np.divide, so_far, np.array(step.divide_after, work), total)
            so_far = total
        if so_far is not target:
            yield bind_copy(so_far, target)

    def _block(self, number: int, like: Array, dtype: DType) -> Array:
        if number not in self._scratch:
            self._scratch[number] = allocate(BLOCK_BYTES)
        return np.ndarray(like.shape, dtype, self._scratch[number])
