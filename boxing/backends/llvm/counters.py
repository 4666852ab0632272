"""Native calls that raise a counter in shared memory, and that wait for one. Its value is `run * stride + offset`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from boxing.backends.calls import NativeCall
from boxing.backends.llvm import jit
from boxing.backends.views import View

_START = f"""
define void @kernel(ptr %table, i64 %run) nounwind {{
entry:
{jit.fields(4, counter="ptr", stride="i64", offset="i64", spins="i64")}
  %base = mul i64 %run, %stride
  %goal = add i64 %base, %offset
"""
_SIGNAL = """
  store atomic i64 %goal, ptr %counter release, align 8
  ret void
}
"""
_WAIT = """
  br label %spin
spin:
  %left = phi i64 [%spins, %entry], [%fewer, %spin]
  %seen = load atomic i64, ptr %counter acquire, align 8
  %behind = icmp slt i64 %seen, %goal
  %fewer = sub i64 %left, 1
  %patient = icmp sgt i64 %left, 0
  %again = and i1 %behind, %patient
  br i1 %again, label %spin, label %done
done:
  %status = zext i1 %behind to i64
  store i64 %status, ptr %at-1
  ret void
}
"""


def signal_call(counter: memoryview, stride: int, offset: int) -> NativeCall:
    return NativeCall(jit.address_of(_START + _SIGNAL), [View.of(np.asarray(counter)), stride, offset, 0])


def wait_call(counter: memoryview, stride: int, offset: int, spins: int, wait_long: Callable[[], object]) -> NativeCall:
    """After `spins` reads it leaves the wait to `wait_long`, so that timeouts and Ctrl-C work."""
    table: list[View | int] = [View.of(np.asarray(counter)), stride, offset, spins]
    return NativeCall(jit.address_of(_START + _WAIT), table, finish=lambda _: wait_long())
