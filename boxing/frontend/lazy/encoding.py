"""Spells a call's arguments as the tokens of a signature, and collects the inputs and parameters that they take."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from boxing.frontend.lazy.handles import Handle, held_value, is_numeric, require_same_ranks, root_of, unwrapped
from boxing.frontend.lazy.loans import lend
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.signatures import FROZEN, INDICES, NESTED, NUMBER, POSITION, SPREAD, STATIC, TAPE
from boxing.frontend.traces.versions import Version
from boxing.ir import Literal
from boxing.recording import Tape
from boxing.recording.dispatch import OPERATORS, refuse_lookalike
from boxing.recording.trees import leaves
from boxing.recording.writes import ASSIGN, PUT_ALONG_AXIS, SET_ITEMS, Write

# The roles that an argument may have.
SETTING = 0
"""Numbers are part of the call, as an axis or a shape is."""
OPERAND = 1
"""Numbers may change from one call to the next."""
EXPONENT = 2
SUBSCRIPT = 3
CONSTANT = 4
"""NumPy's arrays are part of the call too."""

_SPECIAL_EXPONENTS = (-1, 0, 0.5, 1, 2)
"""NumPy has its own ways with these."""
_OPERANDS = (OPERAND,) * 3
ROLES: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys([*OPERATORS, np.where, np.clip], _OPERANDS),
    **dict.fromkeys([operator.pow, np.power], (OPERAND, EXPONENT)),
    **dict.fromkeys([operator.getitem, np.take], (OPERAND, SUBSCRIPT)),
    ASSIGN: _OPERANDS,
    PUT_ALONG_AXIS: _OPERANDS,
    SET_ITEMS: (OPERAND, SUBSCRIPT, OPERAND),
}
"""Of the first positional arguments. Any other is a setting."""


def roles_of(function: Any) -> tuple[int, ...]:
    if type(function) is not Write:
        return _OPERANDS if isinstance(function, np.ufunc) else ()
    if function.in_place.__name__ == "at":
        return ROLES[SET_ITEMS]
    return OPERAND, EXPONENT if function.in_place is operator.ipow else OPERAND


class Encoder:
    __slots__ = ("inputs", "parameters", "session")

    def __init__(self, session: Session, inputs: list[Version], parameters: list[Any]) -> None:
        self.session, self.inputs, self.parameters = session, inputs, parameters

    def token(self, item: Any, role: int) -> Any:
        if isinstance(item, Handle):
            value = held_value(item)
            require_same_ranks(self.session, item.session)
            if value is None:
                root = root_of(item)
                self.inputs.append(root.version or lend(root))
                self.parameters += item.starts
                return item.view_type
            item = value
        kind = type(item)
        if kind is float or kind is int or kind is complex:
            return self._number(item, role)
        if isinstance(item, np.ndarray | np.generic) and (is_numeric(item) or isinstance(item, np.memmap)):
            return self._numpy(item, role)
        if kind is slice:
            return NESTED, slice, *[self.token(end, CONSTANT) for end in (item.start, item.stop, item.step)]
        if kind is list or (kind is tuple and role in (OPERAND, EXPONENT)):
            values = unwrapped(item)
            if item and role != SETTING and role != CONSTANT and not any(isinstance(x, Handle) for x in leaves(values)):
                return self.token(np.asarray(values), role)
        if kind is tuple or kind is list:
            return NESTED, kind, *[self.token(each, role) for each in item]
        if item is Tape:
            return TAPE
        refuse_lookalike(item)
        if hasattr(item, "__array__") and not isinstance(item, type) and is_numeric(array := np.asarray(item)):
            return self._numpy(array, role)
        return STATIC, kind, item

    def _number(self, number: Any, role: int) -> Any:
        kind = type(number)
        if role == SUBSCRIPT and kind is int:
            self.parameters.append(number)
            return POSITION
        varies = role == OPERAND or (role == EXPONENT and kind is float and number not in _SPECIAL_EXPONENTS)
        if varies and number == number and (number or kind is not float or math.copysign(1, number) > 0):
            self.parameters.append(number)
            return kind
        return (STATIC, int, number) if kind is int else (NUMBER, kind, repr(number))

    def _numpy(self, value: Any, role: int) -> Any:
        is_scalar = isinstance(value, np.generic)
        if role == SUBSCRIPT and not value.ndim and value.dtype.kind in "iu":
            return self._number(int(value), role)
        if (
            role == CONSTANT
            or (role == SETTING and is_scalar)
            or (role == SUBSCRIPT and value.dtype.kind not in "iu")
            or (role == EXPONENT and not value.ndim and (value.dtype.kind != "f" or value in _SPECIAL_EXPONENTS))
        ):
            return FROZEN, Literal(value), is_scalar
        if role == SUBSCRIPT:
            version = self._snapshot(value)
            self.parameters.append(Literal(value).exact_text.encode())
            return INDICES, version.type
        if 0 in value.strides and value.size > 1:
            core = value[tuple([slice(None if stride else 1) for stride in value.strides])]
            return SPREAD, self._snapshot(core).type, value.shape
        return self._snapshot(value).type

    def _snapshot(self, value: Any) -> Version:
        session = self.session
        snapshots = session.trace.snapshots
        if (version := snapshots.find(value)) is None:
            session.trace.hold(value.nbytes, session)
            version = snapshots.take(value)
        self.inputs.append(version)
        return version
