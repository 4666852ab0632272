"""Subscripts of lazy arrays, and writes to them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, BoxingError, GraphError, UnsupportedError
from boxing.frontend import reading
from boxing.frontend.lazy import direct, masked
from boxing.frontend.lazy.calls import AT_ONCE, call, explained
from boxing.frontend.lazy.computing import computed, gathered, is_small, whole_value
from boxing.frontend.lazy.handles import (
    Handle,
    held_value,
    is_deferred,
    local,
    require_same_ranks,
    root_of,
    tracer,
    unwrapped,
    view_of,
)
from boxing.frontend.lazy.recorder import append_write, encode, record
from boxing.ir import Array as NDArray
from boxing.recording import Tensor
from boxing.recording.operand import NO_KEYWORDS, Operand
from boxing.recording.trees import leaves, map_leaves
from boxing.recording.views import ViewType, is_element, subscripted
from boxing.recording.writes import ASSIGN, SET_ITEMS, Write, masked_assignment

_BASIC = frozenset([int, slice, type(None), type(Ellipsis), np.int64, np.int32])


def _is_basic(index: Any) -> bool:
    return _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC


def _resolved(index: Any) -> Any:
    """With NumPy's values for local arrays. A pending integer is computed, since it selects a view."""

    def resolve(item: Any) -> Any:
        if not isinstance(item, Handle):
            return item
        if held_value(item) is None and not item.ndim:
            return whole_value(item)[()]
        return item if item.held is None else item.held

    return map_leaves(resolve, index)


def get_item(array: Handle, index: Any) -> Any:
    if tracer.get() is not None:
        return call(array, operator.getitem, (array, index), NO_KEYWORDS)
    # Slices of an array that is no view are the commonest, and need none of the checks below.
    is_sliced = type(index) is tuple and index and type(index[0]) is slice and array.version is not None
    if is_sliced and array.held is None and (found := subscripted(array.view_type, array.starts, index)):
        return view_of(array, found[0], found[1])
    is_basic = _is_basic(index)
    plain = index if is_basic else _resolved(index)
    if not is_basic and isinstance(plain, bool | np.bool_):
        return array[None][: int(plain)].copy()
    held = array.held if array.held is not None or array.version is not None else held_value(array)
    if held is not None:
        if is_basic or _is_basic(plain):
            try:
                return local(held[plain], array.session)
            except (IndexError, TypeError) as error:
                raise explained(error, operator.getitem, (array, index), NO_KEYWORDS, array.session) from None
    elif (found := subscripted(array.view_type, array.starts, plain)) is not None:
        kind, starts = found
        if kind.shape or not is_element(kind, plain):
            return view_of(array, kind, starts)
        if (buffer := _whole_buffer(array, kind)) is not None:
            return local(buffer[starts], array.session)
        return record(np.copy, (view_of(array, kind, starts),), NO_KEYWORDS, array.session)
    elif (selection := masked.read_in_passing(array, plain)) is not None:
        return selection
    return call(array, operator.getitem, (array, plain), NO_KEYWORDS)


def _whole_buffer(array: Handle, element: ViewType) -> NDArray | None:
    """The memory in which the starts of one element find it, if the array is computed and every rank sees it all."""
    version = root_of(array).version
    if version is None or version.storage is None or len(element.steps) != 1:
        return None
    if version.opened is not None:
        return version.opened.whole  # type: ignore[no-any-return]
    return next(iter(version.storage.buffers.values())) if reading.is_everywhere(version.storage) else None


def set_item(array: Handle, index: Any, value: Any) -> None:
    if (tape := tracer.get()) is not None:
        tape.adopt(array)[index] = value
        return
    is_basic = _is_basic(index)
    index = index if is_basic else _resolved(index)
    if not is_basic and isinstance(index, bool | np.bool_):
        return set_item(array[None], slice(int(index)), value)
    if held_value(array) is not None:
        if is_basic and not isinstance(plain := getattr(value, "held", value), Operand | list | tuple | None):
            try:
                array.held[index] = plain
                return
            except (IndexError, TypeError, ValueError):
                pass
        return update(array, SET_ITEMS, index, value)
    if (found := subscripted(array.view_type, array.starts, index)) is None:
        if not masked.write_in_passing(array, index, value):
            update(array, SET_ITEMS, _with_lazy_mask(array, index, value), value)
        return
    kind, starts = found
    root = root_of(array)
    # As after a[i] += x.
    if isinstance(value, Handle) and value.root is root and value.view_type is kind and value.starts == starts:
        return
    update(view_of(array, kind, starts), ASSIGN, value)


def _with_lazy_mask(array: Handle, index: Any, value: Any) -> Any:
    """A mask that selects no shape may be a run-time value, so that one plan serves whatever it holds."""
    items = list(index) if type(index) is tuple else [index]
    for place, item in enumerate(items):
        if isinstance(item, np.ndarray) and item.dtype == bool and item.ndim:
            items[place] = _LazyMask(item)
            if masked_assignment(array.shape, tuple(items), value) is None:
                break
            items[place] = record(np.copy, (item,), NO_KEYWORDS, array.session)
            return tuple(items)
    return index


class _LazyMask:
    __record__ = None

    def __init__(self, mask: NDArray) -> None:
        self.dtype, self.ndim = mask.dtype, mask.ndim


def update(array: Handle, write: Write, *operands: Any) -> None:
    if (tape := tracer.get()) is not None:
        return tape.adopt(array).__update__(write, *operands)  # type: ignore[no-any-return]
    if held_value(array) is not None:
        return _update_local(array, write, operands)
    if not array.view_type.writeable:
        raise ArgumentError("this view is read-only, as in NumPy. Write to its base, or to a .copy() of it.")
    root, args = root_of(array), (array, *operands)
    if (version := root.version) is not None and version.opened and direct.write(array, version, write, operands):
        return
    if write is SET_ITEMS and isinstance(operands[1], Handle) and is_deferred(operands[1]) and AT_ONCE[write](*args):
        return
    try:
        encoded = encode(write, args, NO_KEYWORDS, array.session)
    except (BoxingError, TypeError) as error:
        _refuse_tensors(operands)
        if not isinstance(error, GraphError | UnsupportedError):
            raise
    else:
        # Taking in an operand may have computed the target.
        return append_write(encoded, root) if root.held is None else update(array, write, *operands)
    if write in AT_ONCE and AT_ONCE[write](*args):
        return
    arrays = {id(leaf): leaf for leaf in leaves(args) if isinstance(leaf, Handle)}
    values = dict(zip(arrays, gathered(arrays.values(), "this write has no lazy form", "Write it with np.where.")))
    whole, *others = map_leaves(lambda leaf: values.get(id(leaf), leaf), args)
    write.in_place(whole := np.array(whole), *others)
    update(array, ASSIGN, whole)


def _refuse_tensors(operands: Any) -> None:
    if any(isinstance(leaf, Tensor) for leaf in leaves(operands)):
        raise GraphError(
            "a tensor can't be written into a bx.Array outside the recording of its jitted function. Return it, or "
            "make it an output of its graph."
        )


def _value(array: Handle) -> Any:
    return whole_value(array) if (value := direct.value_of(array)) is None else value


def _update_local(array: Handle, write: Write, operands: tuple[Any, ...]) -> None:
    """A local array stays so, which computes the pending operands now."""
    _refuse_tensors(operands)
    session, given = array.session, [leaf for leaf in leaves(operands) if isinstance(leaf, Handle)]
    remote = [each for each in given if held_value(each) is None]
    for each in given:
        require_same_ranks(session, each.session)
    if all(map(is_small, remote)):
        values = {id(each): _value(each) for each in remote}
        plain = map_leaves(lambda leaf: values.get(id(leaf), leaf), unwrapped(operands)) if given else operands
        try:
            write.in_place(array.held, *plain)
        except (IndexError, TypeError, ValueError) as error:
            raise explained(error, write, (array, *operands), NO_KEYWORDS, session) from None
        return
    # Such as np.add.at(counts, labels, 1), where the labels must not be gathered.
    copy = record(np.copy, (array, "C"), NO_KEYWORDS, session)
    session.trace.pin(copy.version, session.everywhere, False)
    update(copy, write, *operands)
    array.held[...] = computed(copy).held
