"""Which tensors would share memory in NumPy, and what each of them holds after a write.

A write makes a new version of the base, and a view that it touched is taken from that version when next used.
Nothing is worked out until a graph has a write.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from boxing.ir import Op, Value
from boxing.recording.view_functions import result_order, viewed_position, views_from
from boxing.recording.views import View, base_type

MAX_ORDER_DEPTH = 40
"""Memory orders are found by recursion, so they are settled this often."""


class Origin(NamedTuple):
    """The call that made a tensor, with a `Binding` for each tensor among its arguments."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: int | None
    """Which of a view function's results it is. None for another function."""


class Binding:
    """What a tensor stands for now."""

    origin: Origin | None = None
    permuted = 0
    """0 if NumPy would surely hold it in C order. Otherwise, how many calls back its order was set."""
    writes: list[tuple[int, View]] | None = None
    """Of a base: each write's number in the graph, and what it covered."""
    fixed = ""
    """Of a tensor that takes no writes, such as a variable: why not, and what to do."""
    lost_write = ""
    """Of a variable: the line of a += on a view of it, which only rebound a name."""
    stored = False
    """Whether it stands for a `bx.Array`, which += changes even when it is 0-d."""
    _place: tuple[Binding | None, View] | None = None

    def __init__(self, value: Value, op: Op, checked: int) -> None:
        self.value, self.op = value, op
        self.anchor = value
        """The version that it was made with or last wrote, which gradients are taken by."""
        self.checked = checked
        """How many writes the graph had when `value` was last known to be current."""

    @property
    def place(self) -> tuple[Binding, View]:
        """Its base, which may be itself, and the part of that which it shows."""
        chain = [self]
        while chain[-1]._place is None and (parent := chain[-1]._parent()):
            chain.append(parent)
        for binding in reversed(chain):
            binding._place = binding._place or binding._locate()
        assert self._place is not None
        return self._place[0] or self, self._place[1]

    def lie_in(self, base: Binding, view: View) -> None:
        self._place = None if base is self else base, view

    def note_origin(self, origin: Origin, permuted: int) -> None:
        self.origin, self.permuted = origin, permuted
        if permuted > MAX_ORDER_DEPTH:
            self.permuted = int(self.place[1].type is not base_type(self.value.spec))

    def is_stale(self) -> bool:
        base, view = self.place
        if base is not self:
            for number, written in reversed(base.writes or ()):
                if number <= self.checked:
                    break
                if view.may_overlap(written):
                    return True
        return False

    def _parent(self) -> Binding | None:
        origin = self.origin
        return None if origin is None or origin.result is None else origin.args[viewed_position(origin.function)]

    def _locate(self) -> tuple[Binding | None, View]:
        order = None
        if self.origin is not None:
            function, args, kwargs, result = self.origin
            if (parent := self._parent()) is not None and result is not None:
                base, view = parent.place
                if views := views_from(view, function, args, kwargs):
                    return base, views[result]
            types = [arg.place[1].type if isinstance(arg, Binding) else arg for arg in args]
            order = result_order(function, types, kwargs, len(self.value.shape))
        return None, View(base_type(self.value.spec, order))
