"""An op says what to compute. A backend says how: it is a table from an op's class to a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from boxing.backends.calls import KernelCall, Prepared, Thunk
from boxing.backends.errstate import honouring_errstate
from boxing.backends.views import View
from boxing.ir import Array, Op, Shard
from boxing.layouts.strided import Strided

Kernel = Callable[[Any, Shard, Sequence[View], Sequence[View]], Sequence[KernelCall] | None]
"""`kernel(op, shard, args, outs)` gives the calls that fill `outs`, or None to decline these shapes or dtypes."""
_Cache = dict[object, Prepared | None]


class Backend:
    """Binds the steps of one loaded plan. They never run at the same time, so they may share a kernel's own memory.

    A step that `kernels` lacks or declines goes to `fallback`, as every step does while `np.errstate` asks to act on
    errors. With no fallback it goes to the op's own NumPy kernel.
    """

    def __init__(self, kernels: Mapping[type[Op], Kernel], fallback: Backend | None = None) -> None:
        self.kernels, self.fallback = kernels, fallback
        self._by_value: dict[Op, _Cache] = {}
        # Hashing a fused op takes longer than binding it. Each entry holds its op, so that no id is used twice.
        self._by_id: dict[int, tuple[Op, _Cache]] = {}

    def bind(self, op: Op, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Thunk:
        """The call to make in every run. Binding again to other arrays of the same shapes and strides is cheap."""
        if type(op) in self.kernels:
            arrays = [*args, *outs]
            addresses = [array.ctypes.data for array in arrays]
            if prepared := self._prepared(op, shard, arrays, tuple(map(addresses.index, addresses)), len(args)):
                call = prepared.bind(addresses, arrays)
                if self.fallback is None:
                    return call
                return honouring_errstate(call, partial(self.fallback.bind, op, shard, args, outs))
        return self.fallback.bind(op, shard, args, outs) if self.fallback else op.bind(shard, args, outs)

    def _prepared(
        self, op: Op, shard: Shard, arrays: list[Array], slots: tuple[int, ...], count: int
    ) -> Prepared | None:
        if id(op) not in self._by_id:
            self._by_id[id(op)] = op, self._by_value.setdefault(op, {})
        cache = self._by_id[id(op)][1]
        key = shard, slots, *[(array.dtype, array.shape, array.strides) for array in arrays]
        if key not in cache:
            views = [View(slot, array.dtype, Strided(array.shape, array.strides)) for slot, array in zip(slots, arrays)]
            calls = self.kernels[type(op)](op, shard, views[:count], views[count:])
            cache[key] = None if calls is None else Prepared(calls)
        return cache[key]
