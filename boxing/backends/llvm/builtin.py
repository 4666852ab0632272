"""The driver as a built-in function of Python, which takes a tenth of the time of ctypes to call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

from boxing.backends.llvm import jit

_ONE_ARGUMENT = 8
"""CPython's METH_O."""
_API = "PyLong_AsVoidPtr", "PyLong_AsLongLong", "PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromVoidPtr"
_TEXT = f"""
define ptr @kernel(ptr %self, ptr %count) nounwind {{
  %table = call ptr @PyLong_AsVoidPtr(ptr %self)
{jit.fields(3, driver="ptr", first="ptr", end="ptr")}
  %run = call i64 @PyLong_AsLongLong(ptr %count)
  %thread = call ptr @PyEval_SaveThread()
  %stopped = call ptr %driver(ptr %first, ptr %end, i64 %run)
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @PyLong_FromVoidPtr(ptr %stopped)
  ret ptr %result
}}
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyLong_FromVoidPtr(ptr)
"""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition() -> _MethodDef:
    for name in _API:
        jit.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)
    return _MethodDef(b"stretch", jit.address_of(_TEXT), _ONE_ARGUMENT, None)


def builtin_driver(driver: int, first: int, end: int) -> Callable[[int], int]:
    """Given a run's number, it calls the function at `driver` without the GIL, and gives its result."""
    table = (ctypes.c_void_p * 3)(driver, first, end)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    new = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # The table takes the place of the function's module, which keeps it alive.
    return new(ctypes.addressof(_definition()), ctypes.addressof(table), table)  # type: ignore[no-any-return]
