"""Folds copies or reductions that are evenly spaced in memory into one step with one more dim.

Packing for thousands of peers is then a few steps to verify, to bind and to run.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from operator import sub

from boxing.layouts.strided import Strided
from boxing.passes.lowering import limits
from boxing.passes.lowering.refs import address, span
from boxing.schedule.steps import Ref, Space

Operands = tuple[Ref, ...]
"""A step's sources, and then its target."""

_MAX_DIMS = 32


def folded(steps: Sequence[Operands], scratch: Container[Space], gaps: bool) -> Sequence[Operands]:
    """Steps that do the same work. None of `steps` may depend on another.

    Waits and the verifier go by each array's first and last byte. So a folded array lies within one tensor or
    `scratch` buffer, and skips part of a tensor only with `gaps`, which says that all of it is there to be read.
    """
    if len(steps) < limits.FOLDED_STEPS:
        return steps
    alike: dict[Hashable, list[int]] = {}
    for at, refs in enumerate(steps):
        form = tuple([(ref.space, 0 if ref.space in scratch else ref.base, ref.dtype, ref.view[:2]) for ref in refs])
        alike.setdefault(form, []).append(at)
    kept = dict(enumerate(steps))
    for members in alike.values():
        for run, spacings in _even_runs(members, steps):
            first = steps[run[0]]
            if len(run) >= limits.FOLDED_STEPS and all(
                _can_repeat(ref, spacing, gaps or ref.space in scratch) for ref, spacing in zip(first, spacings)
            ):
                kept[run[0]] = tuple([_repeated(ref, len(run), spacing) for ref, spacing in zip(first, spacings)])
                for at in run[1:]:
                    del kept[at]
    return list(kept.values())


def _even_runs(members: list[int], steps: Sequence[Operands]) -> Iterator[tuple[list[int], list[int]]]:
    """Stretches of `members`, each with the bytes by which every array moves from one step to the next."""
    run, spacings, previous = members[:1], list[int](), list(map(address, steps[members[0]]))
    for at in members[1:]:
        addresses = list(map(address, steps[at]))
        moves, previous = list(map(sub, addresses, previous)), addresses
        if len(run) == 1 or moves == spacings:
            run.append(at)
            spacings = moves
        else:
            yield run, spacings
            run = [at]
    yield run, spacings


def _can_repeat(ref: Ref, spacing: int, gaps: bool) -> bool:
    low, high = span(ref)
    return (
        spacing % ref.dtype.itemsize == 0 and len(ref.view.shape) < _MAX_DIMS and (gaps or abs(spacing) <= high - low)
    )


def _repeated(ref: Ref, count: int, spacing: int) -> Ref:
    shape, strides, offset = ref.view
    return ref._replace(view=Strided((count, *shape), (spacing // ref.dtype.itemsize, *strides), offset))
