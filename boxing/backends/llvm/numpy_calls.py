"""Native forms of bound NumPy calls. They run NumPy's own C loops, so they give the same bits and the same warnings."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache, partial
from typing import Any

import numpy as np

from boxing.backends.calls import NativeCall
from boxing.backends.llvm import jit
from boxing.backends.llvm.kernels import copy_call, dims_of, merged_dims
from boxing.backends.llvm.select_ops import inner_loop
from boxing.backends.llvm.vector_ops import has_instructions
from boxing.backends.views import View
from boxing.ir import Array

MOST_BYTES = 1 << 18
"""Of one array. A longer call gains nothing, and NumPy may know a better order for its loops."""
# Places in NumPy's table of public C functions for ufuncs.
_TAKE_ERRORS, _REPORT_ERRORS = 28, 46

# The table: 0 take_errors, 1 the errors to report, 2-4 the loop with its context and data, 5 the number of rows,
# 6-8 three arrays, 9-11 their strides between rows, 12-15 the loop's lengths, and from 16 its strides.
_ROWS = """
define void @kernel(ptr %table) nounwind {
entry:
  %arrays = alloca <3 x i64>
FIELDS
  %first = load <3 x i64>, ptr %at6, align 8
  %step = load <3 x i64>, ptr %at9, align 8
  call i32 %take()
  br label %row
row:
  %index = phi i64 [0, %entry], [%next, %row]
  %addresses = phi <3 x i64> [%first, %entry], [%moved, %row]
  store <3 x i64> %addresses, ptr %arrays
  call i32 %loop(ptr %context, ptr %arrays, ptr %at12, ptr %at16, ptr %data)
  %moved = add <3 x i64> %addresses, %step
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %rows
  br i1 %more, label %row, label %done
done:
  %errors = call i32 %take()
  %wide = zext i32 %errors to i64
  %status = and i64 %wide, %mask
  store i64 %status, ptr %at-1
  ret void
}
""".replace("FIELDS", jit.fields(17, take="ptr", mask="i64", loop="ptr", context="ptr", data="ptr", rows="i64"))


def native_form(call: partial[Any]) -> NativeCall | None:
    """None unless it is a small copy, ufunc or matrix product that needs no conversion."""
    function, args, keywords = call.func, list(call.args), dict(call.keywords)
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        outs = keywords.pop("out", ())
        args += outs if isinstance(outs, tuple) else [outs]
    elif isinstance(owner, memoryview) and function == owner.__setitem__ and args[0] == slice(None):
        function, args = np.copyto, [np.asarray(owner), np.asarray(args[1])]
    elif isinstance(owner, np.ndarray) and function == owner.__setitem__ and args[0] is ...:
        function, args = np.copyto, [owner, args[1]]
    if keywords or not args or not all(map(_is_small_array, args)):
        return None
    if function is np.copyto and args[0].shape == args[1].shape and not np.may_share_memory(*args):
        copy = copy_call(*map(View.of, args))
        return copy if isinstance(copy, NativeCall) else None
    if isinstance(function, np.ufunc) and function.nout == 1 and len(args) == function.nargs <= 3:
        return _ufunc(function, args)
    return None


def _is_small_array(value: object) -> bool:
    return type(value) is np.ndarray and 0 < value.nbytes <= MOST_BYTES and value.flags.aligned


def _ufunc(ufunc: np.ufunc, arrays: list[Array]) -> NativeCall | None:
    *args, out = arrays
    dtypes, views = tuple([array.dtype for array in arrays]), list(map(View.of, arrays))
    if any(dtype.kind not in "biufc" for dtype in dtypes) or ufunc.resolve_dtypes((*dtypes[:-1], None)) != dtypes:
        return None
    # NumPy copies an argument that overlaps the result, and a negative integer power raises.
    overlaps = any(view.where != views[-1].where and np.may_share_memory(arg, out) for arg, view in zip(args, views))
    if overlaps or (ufunc is np.power and out.dtype.kind == "i"):
        return None
    loop = inner_loop(ufunc, dtypes)
    nest = _matmul_nest(views) if ufunc is np.matmul else _elementwise_nest(ufunc, views)
    if loop is None or loop.may_raise or nest is None:
        return None
    (rows, row_strides), lengths, strides = nest
    padding = [0] * (3 - len(arrays))
    head = [_c_function(_TAKE_ERRORS), -1 if loop.sets_errors else 0, *loop.addresses, rows]
    table: list[View | int] = [*head, *views, *padding, *row_strides, *padding, *lengths, *strides]
    report = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int)(_c_function(_REPORT_ERRORS))
    return NativeCall(jit.address_of(_ROWS), table, finish=partial(report, ufunc.__name__.encode()))


_Nest = tuple[tuple[int, list[int]], list[int], list[int]]
"""Our loop's length and strides, and then the four lengths and the strides that NumPy's loop takes."""


def _elementwise_nest(ufunc: np.ufunc, views: list[View]) -> _Nest | None:
    out = views[-1]
    if ufunc.signature is not None:
        return None
    dims = merged_dims(dims_of(out.where.shape, views))
    # Loops such as exp's choose their algorithm by the strides, so those get only what NumPy would pass too.
    exact = all(has_instructions(ufunc, view.dtype) for view in views[:-1])
    if len(dims) not in ((0, 1, 2) if exact else (1,)):
        return None
    rows, (length, strides) = ([(1, [0] * len(views))] * 2 + dims)[-2:]
    if any(stride not in (0, view.dtype.itemsize) for stride, view in zip(strides, views)):
        return None
    return rows, [length, 0, 0, 0], strides


def _matmul_nest(views: list[View]) -> _Nest | None:
    left, right, out = (view.where for view in views)
    if min(len(left.shape), len(right.shape)) < 2 or out in (left, right):
        return None
    stacks = [view._replace(where=view.where._replace(shape=view.where.shape[:-2])) for view in views]
    dims = merged_dims(dims_of(out.shape[:-2], stacks))
    if len(dims) > 2:
        return None
    rows, (count, strides) = ([(1, [0, 0, 0])] * 2 + dims)[-2:]
    # NumPy gives dims of length 1 a stride of 0, and picks the BLAS routine by the strides.
    cores = [stride for each in (left, right, out) for stride in each.broadcast_to(each.shape).strides[-2:]]
    return rows, [count, *left.shape[-2:], out.shape[-1]], strides + cores


@cache
def _c_function(index: int) -> int:
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    capsule = vars(importlib.import_module("numpy._core._multiarray_umath"))["_UFUNC_API"]
    return int(open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[index])
