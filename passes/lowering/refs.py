"""Arithmetic on references to memory, and what each step reads and writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from boxing.ir import DType
from boxing.layouts.strided import Strided
from boxing.schedule.steps import Call, Compute, Copy, Receive, Reduce, Ref, Send, Step

BYTE: DType = np.dtype(np.uint8)
dense = lru_cache(maxsize=4096)(Strided.dense)


@lru_cache(maxsize=4096)
def _extent(view: Strided) -> tuple[int, int]:
    return view.extent


def nbytes(ref: Ref) -> int:
    return math.prod(ref.view.shape) * ref.dtype.itemsize


def address(ref: Ref) -> int:
    """Of the first element."""
    return ref.base + ref.view.offset * ref.dtype.itemsize


def span(ref: Ref) -> tuple[int, int]:
    """The first byte touched and one past the last, for an array that is not empty."""
    (low, high), itemsize = _extent(ref.view), ref.dtype.itemsize
    return ref.base + low * itemsize, ref.base + high * itemsize


def run_of(ref: Ref, start: int, stop: int, dtype: DType | None = None) -> Ref:
    """Elements `start` to `stop` of `dtype`, counted from the first of a contiguous array."""
    dtype = ref.dtype if dtype is None else dtype
    return Ref(ref.space, address(ref) + start * dtype.itemsize, dtype, dense((stop - start,)))


def follows(before: Ref, after: Ref) -> bool:
    """Whether two arrays are contiguous, and the second starts where the first stops."""
    return (
        before.space == after.space
        and address(before) + nbytes(before) == address(after)
        and before.view.is_contiguous
        and after.view.is_contiguous
    )


def joined(refs: Sequence[Ref], dtype: DType) -> Ref | None:
    """Arrays that lie one after another with no gap, as one flat array of `dtype`."""
    if not refs or not refs[0].view.is_contiguous or not all(map(follows, refs, refs[1:])):
        return None
    return run_of(refs[0], 0, sum(map(nbytes, refs)) // dtype.itemsize, dtype)


def same_memory(a: Ref, b: Ref) -> bool:
    """For arrays of one shape and dtype."""
    return (
        a.space == b.space
        and address(a) == address(b)
        and (a.view.strides == b.view.strides or (a.view.is_contiguous and b.view.is_contiguous))
    )


def overlap(a: Ref, b: Ref) -> bool:
    """Whether two contiguous arrays have a byte in common."""
    return a.space == b.space and max(address(a), address(b)) < min(address(a) + nbytes(a), address(b) + nbytes(b))


def reads_and_writes(step: Step, rank: int) -> tuple[Sequence[Ref], Sequence[Ref]]:
    """A request goes on using its arrays until it is finished."""
    if isinstance(step, Compute):
        return step.args, step.outs
    if isinstance(step, Copy):
        return (step.source,), (step.target,)
    if isinstance(step, Reduce):
        return step.sources, (step.target,)
    if isinstance(step, Send):
        return (step.source,), ()
    if isinstance(step, Receive):
        return (), (step.target,)
    if isinstance(step, Call):
        sources, targets = [step.source] if step.source else [], [step.target] if step.target else []
        if step.kind == "broadcast" and step.root == rank:
            return targets, ()
        return sources, targets
    return (), ()


def with_refs(step: Step, change: Callable[[Ref], Ref]) -> Step:
    if isinstance(step, Compute):
        return Compute(step.op, step.shard, tuple(map(change, step.args)), tuple(map(change, step.outs)))
    if isinstance(step, Copy):
        return Copy(change(step.source), change(step.target), step.varlen)
    if isinstance(step, Reduce):
        return step._replace(sources=tuple(map(change, step.sources)), target=change(step.target))
    if isinstance(step, Send):
        return Send(step.request, step.peer, change(step.source), step.varlen)
    if isinstance(step, Receive):
        return Receive(step.request, step.peer, change(step.target))
    if isinstance(step, Call):
        return step._replace(source=step.source and change(step.source), target=step.target and change(step.target))
    return step


def merged(first: Step, second: Step) -> Step | None:
    """One copy or reduction that does the work of two on neighbouring memory."""
    if isinstance(first, Copy) and isinstance(second, Copy) and not (first.varlen or second.varlen):
        dtype = first.target.dtype if first.target.dtype == second.target.dtype else BYTE
        source, target = (joined(pair, dtype) for pair in zip(first[:2], second[:2]))
        return Copy(source, target) if source and target else None
    if isinstance(first, Reduce) and isinstance(second, Reduce):
        if len(first.sources) != len(second.sources) or first[3:] != second[3:]:
            return None
        pairs = zip((first.target, *first.sources), (second.target, *second.sources))
        refs = [ref for pair in pairs if (ref := joined(pair, first.target.dtype))]
        if len(refs) > len(first.sources):
            return first._replace(sources=tuple(refs[1:]), target=refs[0])
    return None
