"""Gets at the values of lazy arrays, which runs what is pending for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from boxing.errors import ArgumentError, CommunicationError, DTypeError, GraphError, user_line, warn
from boxing.frontend import reading
from boxing.frontend.lazy.handles import Handle, held_value, is_deferred, require_same_ranks, root_of, tracer
from boxing.frontend.lazy.recorder import record
from boxing.frontend.traces import monitor
from boxing.frontend.traces.versions import SMALL, Version, somebody
from boxing.layouts import Layout
from boxing.plan import Plan
from boxing.recording import Tensor
from boxing.recording.operand import NO_KEYWORDS
from boxing.recording.trees import leaves
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.wording import size


class Shown(NamedTuple):
    """A copy of a view, which holds until its root is written."""

    copy: Handle
    version: Callable[[], Version | None]
    edits: int
    layout: Layout | None = None
    """The view's, once the user has read it."""


def show(view: Handle, copy: Handle) -> None:
    if (version := root_of(view).version) is not None:
        view.shown = Shown(copy, ref(version), version.edits, view.shown and view.shown.layout)


def stand_in(array: Handle) -> Handle:
    """The array itself, or for a view an array that has its contents. That may still be pending."""
    if is_deferred(array):
        return array.shown.selected()  # type: ignore[no-any-return]
    if held_value(array) is not None or array.root is None:
        return array
    shown: Shown | None = array.shown
    if shown and (version := array.root.version) and shown.version() is version and shown.edits == version.edits:
        return shown.copy
    copy: Handle = record(np.copy, (array, "C"), NO_KEYWORDS, array.session)
    if shown and shown.layout and copy.version:
        array.session.trace.pin(copy.version, shown.layout, True)
    show(array, copy)
    return copy


def computed(array: Handle, eager: bool = True) -> Handle:
    """Collective if it is pending: an array with its contents that is local, or has storage."""
    if (tape := tracer.get()) is not None:
        tape.adopt(array).item()
    if array.held is not None or array.given is not None:
        return array
    array = stand_in(array)
    if array.version is not None and array.version.storage is None:
        array.session.trace.compute([array.version], array.session, eager)
    return array


def storage_of(array: Handle) -> Shards:
    """Collective if it is pending."""
    array = computed(array)
    if array.given is not None:
        return array.given
    if array.version is not None and array.version.storage is not None:
        return array.version.storage
    session, value = array.session, np.asarray(array.held)
    layout = session.everywhere
    ranks = layout.mesh.ranks if session.comm is None else [session.rank]
    kind = ArrayType(value.shape, value.dtype, layout, session.comm, session.rank, session.timeout)
    storage = Shards(kind, dict.fromkeys(ranks, value))
    # Writes to a local array tell nobody.
    storage.exposed = True
    return storage


def lent_storage(array: Handle) -> Shards:
    """As `storage_of`, for memory that the user is to see, so that no plan may take it over."""
    array = computed(array)
    if (version := array.version) is None or version.storage is None:
        return storage_of(array)
    version.owner = somebody
    return version.storage


def layout_of(array: Handle) -> Layout:
    if array.given is not None:
        return array.given.layout
    if is_deferred(array):
        return array.shown.layout  # type: ignore[no-any-return]
    if held_value(array) is not None:
        return array.session.everywhere
    if array.root is not None and array.root.version is not None:
        layout_of(array.root)
    shown = stand_in(array)
    layout = shown.session.trace.layout_of(shown.version, shown.session) if shown.version else layout_of(shown)
    if shown is not array and array.shown:
        array.shown = array.shown._replace(layout=layout)
    return layout


def whole_value(array: Handle) -> Any:
    """Collective if it is pending or split. The result must not be written to."""
    array = computed(array)
    if array.held is not None:
        return array.held
    storage = storage_of(array)
    return next(iter(storage.buffers.values())) if reading.is_everywhere(storage) else reading.to_numpy(storage)


_warned: set[str] = set()


def gathered(arrays: Iterable[Handle], why: str, remedy: str) -> list[Any]:
    """Collective: whole values that the user did not ask to gather, so that this warns if they were split."""
    arrays, line = list(arrays), user_line()
    compute(*arrays)
    split = [
        (array, storage)
        for array in arrays
        if array.held is None and not reading.is_everywhere(storage := storage_of(array))
    ]
    received = sum(array.nbytes * max(storage.layout.mesh.size - 1, 1) for array, storage in split)
    if split:
        message = f"{why}, so every rank gathers {size(sum(array.nbytes for array, _ in split))}. {remedy}"
        if any(held_value(array) is None and array.session.options.implicit == "error" for array, _ in split):
            raise CommunicationError(f'{message} This is refused by implicit="error".')
        if line not in _warned:
            warn(message, line)
            _warned.add(line)
    start = perf_counter()
    values = list(map(whole_value, arrays))
    for each in monitor.active if split else ():
        each.note_gather(line, f"all_gather: {why}", received, perf_counter() - start)
    return values


def is_small(array: Handle) -> bool:
    return array.size <= SMALL


def _handles(arrays: tuple[Any, ...], call: str) -> list[Handle]:
    found = leaves(arrays)
    for leaf in found:
        if isinstance(leaf, Tensor):
            raise GraphError(f"{call} takes lazy arrays, but this is a tensor. {leaf.tape.how_to_read(leaf)}")
        if not isinstance(leaf, Handle | np.ndarray | np.generic | int | float | complex | None):
            raise DTypeError(f"{call} takes arrays, not {type(leaf).__name__}. Pass bx.Array values.")
    return [leaf for leaf in found if isinstance(leaf, Handle)]


def compute(*arrays: Any) -> None:
    """Collective: run what is pending for these arrays, which may nest in tuples, lists and dicts."""
    shown = [stand_in(array) for array in _handles(arrays, "bx.compute") if array.given is None]
    for trace in dict.fromkeys(array.session.trace for array in shown):
        if own := [array for array in shown if array.version is not None and array.session.trace is trace]:
            trace.compute([array.version for array in own if array.version], own[0].session)


def plan_of(*arrays: Any) -> Plan:
    """The plan that would compute these arrays. It runs nothing, and doesn't communicate."""
    shown = list(map(stand_in, _handles(arrays, "bx.plan_of")))
    if not shown:
        raise ArgumentError("bx.plan_of got no bx.Array. Pass the arrays whose plan you want.")
    session = shown[0].session
    for array in shown:
        require_same_ranks(session, array.session)
    if not any(array.version is not None and array.version.is_pending for array in shown):
        shown = [record(np.copy, (array, "C"), NO_KEYWORDS, session) for array in shown]
    targets: list[Version] = [array.version for array in shown if array.version and array.version.is_pending]
    return session.trace.plan_of(targets, session)
