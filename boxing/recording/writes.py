"""NumPy's ways of writing in place, for tensors and lazy arrays alike. Each comes down to one `Write`."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, DTypeError, RangeError, ShapeError, UnsupportedError
from boxing.recording.dispatch import call_lazy
from boxing.recording.view_steps import set_at


class Write(NamedTuple):
    """Both take the target and then the same operands."""

    pure: Callable[..., Any]
    """Gives a tensor's new contents."""
    in_place: Callable[..., object]
    """Changes a NumPy array."""


def _fitted(target: Any, value: Any, what: str) -> Any:
    """The value as the target would store it."""
    value = value.astype(target.dtype) if hasattr(value, "tape") else _constant(target, value)
    if value.shape == target.shape:
        return value
    extra = max(value.ndim - target.ndim, 0)
    if any(length not in (1, wanted) for length, wanted in zip(value.shape[::-1], target.shape[::-1] + (1,) * extra)):
        raise ShapeError(f"{what} {value.shape}, but the target is {target.shape}. Give values that broadcast to it.")
    return np.broadcast_to(value.reshape(value.shape[extra:]), target.shape)


def _constant(target: Any, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return target.tape.tensor(value, target.dtype).astype(target.dtype)
    stored = np.empty(np.shape(value), target.dtype)
    try:
        stored[...] = value
    except (OverflowError, TypeError, ValueError) as error:
        kind = RangeError if isinstance(error, OverflowError) else ArgumentError
        raise kind(f"this value can't be held as {target.dtype}: {error}. Change it, or the dtype.") from None
    return target.tape.tensor(stored)


def _assigned(target: Any, value: Any) -> Any:
    return _fitted(target, value, "the values are")


def _assign(target: Any, value: Any) -> None:
    target[...] = value


def lazy_mask(index: Any) -> int | None:
    """The position in a subscript of its first mask that is no NumPy array."""
    for place, item in enumerate(index if isinstance(index, tuple) else (index,)):
        if hasattr(item, "__record__") and item.dtype == bool:
            return place
    return None


def masked_assignment(shape: tuple[int, ...], index: Any, value: Any) -> tuple[Any, int, int] | None:
    """For `a[index] = value` where every place of a lazy mask gets the same value, and the rest is basic.

    Gives the subscript with whole slices for the mask, and how many dims the selection has before and after it.
    """
    items = list(index) if isinstance(index, tuple) else [index]
    place = lazy_mask(index)
    if place is None:
        return None
    mask, others = items[place], items[:place] + items[place + 1 :]
    if not all(item is None or item is Ellipsis or isinstance(item, (int, np.integer, slice)) for item in others):
        return None
    if np.size(value) != 1 and any(isinstance(item, (int, np.integer)) for item in others):
        return None
    rest = len(shape) - mask.ndim - sum(item is not None and item is not Ellipsis for item in others)
    kept = [rest if item is Ellipsis else item is None or isinstance(item, slice) for item in items]
    before, after = sum(kept[:place]), sum(kept[place + 1 :]) + rest * all(item is not Ellipsis for item in items)
    if np.ndim(value) > after and np.shape(value)[-after - 1] != 1:
        return None
    return (*items[:place], *[slice(None)] * mask.ndim, *items[place + 1 :]), before, after


def _with_items(target: Any, index: Any, value: Any) -> Any:
    found = masked_assignment(target.shape, index, value)
    if found is None:
        return set_at(target, index, value)
    (basic, before, after), items = found, index if isinstance(index, tuple) else (index,)
    part, mask = target[basic], items[lazy_mask(index) or 0]
    if part.shape[before : before + mask.ndim] != mask.shape:
        raise ShapeError(
            f"the mask is {mask.shape}, but the dims that it indexes are {part.shape[before : before + mask.ndim]}. "
            "Make the shapes equal."
        )
    value = value if hasattr(value, "tape") else _constant(target, value)
    if value.ndim > after:
        value = value.reshape(value.shape[: -after - 1] + (1,) * mask.ndim + value.shape[value.ndim - after :])
    chosen = np.where(mask.reshape(mask.shape + (1,) * after), _assigned(part, value), part)
    return chosen if chosen.shape == target.shape and len(items) == 1 else set_at(target, basic, chosen)


def _stored(target: Any, result: Any, casting: Any = "same_kind", what: str = "out=") -> Any:
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise DTypeError(
            f"{what} keeps its target's dtype {target.dtype}, but the result is {result.dtype}. Write a = a + b, "
            "or convert with .astype."
        )
    return _fitted(target, result, f"{what} keeps its target's shape: the result is")


def _augmented(binary: Callable[[Any, Any], Any], target: Any, other: Any) -> Any:
    result = binary(target, other)
    if result.shape != target.shape:
        raise ShapeError(
            f"an operator such as += keeps its target's shape {target.shape}, but the result is {result.shape}. "
            "Write a = a + b."
        )
    return _stored(target, result, what="an operator such as +=")


def _added_at(target: Any, index: Any, values: Any) -> Any:
    return target.at[index].add(values)


def _subtracted_at(target: Any, index: Any, values: Any) -> Any:
    return target.at[index].add(-values if hasattr(values, "tape") else -np.asarray(values, target.dtype))


def _extreme_at(better: np.ufunc, target: Any, index: Any, values: Any) -> Any:
    return call_lazy("extreme_at", f"np.{better.__name__}.at", target, better, index, values)


def _copied_to(target: Any, source: Any, casting: Any, where: Any) -> Any:
    kind = getattr(source, "weak", None) or type(source)
    given = np.result_type(target.dtype, kind(0)) if kind in (int, float, complex) else _dtype_of(source)
    if not np.can_cast(given, target.dtype, casting):
        raise DTypeError(f'{given} can\'t become {target.dtype} with casting="{casting}". Convert it with .astype.')
    value = _assigned(target, source)
    return value if where is True else np.where(np.broadcast_to(where, target.shape), value, target)


def _dtype_of(value: Any) -> Any:
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype


ASSIGN = Write(_assigned, _assign)
SET_ITEMS = Write(_with_items, operator.setitem)
_COPY_TO = Write(_copied_to, np.copyto)
PUT_ALONG_AXIS = Write(partial(call_lazy, "put_along_axis", "np.put_along_axis"), np.put_along_axis)
UFUNC_AT: dict[np.ufunc, Write] = {
    np.add: Write(_added_at, np.add.at),
    np.subtract: Write(_subtracted_at, np.subtract.at),
    np.maximum: Write(partial(_extreme_at, np.maximum), np.maximum.at),
    np.minimum: Write(partial(_extreme_at, np.minimum), np.minimum.at),
}


def augmented(binary: Callable[[Any, Any], Any]) -> Write:
    return Write(partial(_augmented, binary), getattr(operator, f"i{binary.__name__.rstrip('_')}"))


def is_lazy(value: Any) -> bool:
    return hasattr(value, "__record__")


@cache
def out_position(function: Callable[..., Any]) -> int:
    """Where a NumPy function takes `out` among its positional arguments, or past them all."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return 2 if function is np.dot else 99
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names.index("out") if "out" in names else 99


def call_into(out: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A call with `out=`."""
    outs = out if isinstance(out, tuple) else (out,)
    elementwise = isinstance(function, np.ufunc) and not function.signature
    where = kwargs.pop("where", True) if elementwise else True
    casting: Any = kwargs.pop("casting", "same_kind") if isinstance(function, np.ufunc) else "unsafe"
    results = function(*args, **kwargs)
    results = list(results) if len(outs) > 1 else [results]
    for place, (target, result) in enumerate(zip(outs, results)):
        if target is None:
            continue
        if not elementwise and np.shape(result) != target.shape:
            raise ShapeError(f"out= is {target.shape}, but the result is {np.shape(result)}. Make the shapes equal.")
        if np.ndim(result) > target.ndim:
            raise ShapeError(f"out= is {target.shape}, but the result is {np.shape(result)}. Give it as many dims.")
        np.copyto(target, result, casting, where)
        results[place] = target
    return tuple(results) if len(outs) > 1 else results[0]


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst.__update__(_COPY_TO, src, casting, where)


def _flat_index(a: Any, positions: Any) -> tuple[Any, ...]:
    return tuple(np.unravel_index(positions, a.shape)) if a.ndim > 1 else (positions,)


def _repeated(values: Any, count: int) -> Any:
    """The values in a row, over and over."""
    values = values.ravel() if is_lazy(values) else np.ravel(values)
    if not values.size:
        raise ShapeError("there are no values to write. Give at least one.")
    return values if values.size in (1, count) else np.tile(values, -(-count // values.size))[:count]


def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    if np.size(mask) != a.size:
        raise ShapeError(f"the mask is {np.shape(mask)}, but the array is {a.shape}. Give them as many elements.")
    mask = (mask if is_lazy(mask) else np.asarray(mask)).astype(bool).reshape(a.shape)
    if np.ndim(values) and np.shape(values) != a.shape:
        values = _repeated(values, a.size)
        values = values.reshape(a.shape if values.size > 1 else ())
    np.copyto(a, values, "unsafe", mask)


def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    positions = ind.ravel() if is_lazy(ind) else np.ravel(ind).astype(np.intp)
    if mode == "raise":
        positions = np.where(positions < 0, positions + a.size, positions)
    else:
        positions = positions % a.size if mode == "wrap" else positions.clip(0, a.size - 1)
    a[_flat_index(a, positions)] = _repeated(v, positions.size)


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        return _put(arr, indices, np.broadcast_to(values, indices.shape))
    arr.__update__(PUT_ALONG_AXIS, indices, values, axis)


def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"fill_diagonal got {a.shape}. Give a matrix, or more dims that are all of one length.")
    if np.ndim(val) == 0 and a.ndim == 2 and not wrap:
        rows, columns = np.indices(a.shape, sparse=True)
        a[rows[: min(a.shape), 0], columns[0, : min(a.shape)]] = val
    elif wrap and a.ndim == 2:
        _put(a, np.arange(0, a.size, a.shape[1] + 1), val)
    else:
        a[(np.arange(min(a.shape)),) * a.ndim] = _repeated(val, min(a.shape))


def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    cleaned = x.__record__(np.nan_to_num, (x, True, *args), kwargs)
    if copy or not x.ndim:
        return cleaned
    x[...] = cleaned
    return x


WRITING_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.copyto: _copyto,
    np.putmask: _putmask,
    np.put: _put,
    np.put_along_axis: _put_along_axis,
    np.fill_diagonal: _fill_diagonal,
    np.nan_to_num: _nan_to_num,
}


def refuse_numpy_target(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} can't write a lazy result into a NumPy array, by out= or by an operator such as +=. "
        "Use the result that it returns, as in a = a + t, or make the target with g.constant or bx.asarray."
    )
