"""Appends calls to the pending work. One that has been seen before is a look-up, with no inference."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any
from weakref import ref

import numpy as np

from boxing.errors import BoxingError, is_library
from boxing.frontend.lazy.encoding import CONSTANT, OPERAND, ROLES, SETTING, Encoder, roles_of
from boxing.frontend.lazy.handles import Handle, local, require_same_ranks, root_of, rooted, view_of
from boxing.frontend.lazy.loans import Loan
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.signatures import Result, Signature
from boxing.frontend.traces.versions import Version, nobody
from boxing.recording.trees import map_leaves
from boxing.recording.view_functions import VIEW_FUNCTIONS, viewed_position, views_from
from boxing.recording.views import View

MAX_SIGNATURES = 1 << 14
MAX_VIEWS = 64
"""For each signature."""

_HEAD = 4
"""The items of a key before its arguments' tokens."""

_signatures: dict[tuple[Any, ...], Signature | None] = {}
"""None for a call that can be recorded only with its NumPy operands as constants."""
_user_code: dict[int, CodeType] = {}
"""By `id`, as hashing code is slow."""
_frame = sys._getframe  # noqa: SLF001

Encoded = tuple[Signature, list[Version], list[Any]]


def encode(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], session: Session, frozen: bool = False
) -> Encoded:
    """Raises what the call would raise on tensors."""
    # Every way here is through at least two more calls of ours.
    frame = _frame(3)
    if (code := id(frame.f_code)) not in _user_code:
        frame = _user_frame(frame)
        code = id(frame.f_code)
    parameters: list[Any]
    key, inputs, parameters = [function, code, frame.f_lasti, tuple(kwargs) if kwargs else ()], [], []
    for arg in args:
        if isinstance(arg, Handle) and (version := (arg if arg.root is None else arg.root).version) is not None:
            if arg.session is not session:
                require_same_ranks(session, arg.session)
            key.append(arg.view_type)
            inputs.append(version)
            parameters += arg.starts
        else:
            place, roles = len(key) - _HEAD, ROLES.get(function) or roles_of(function)
            if frozen:
                roles = (OPERAND,) if isinstance(args[0], Handle) else ()
            role = roles[place] if place < len(roles) else CONSTANT if frozen else SETTING
            if role == OPERAND and type(arg) is float and arg and arg == arg:
                key.append(float)
                parameters.append(arg)
            else:
                key.append(Encoder(session, inputs, parameters).token(arg, role))
    if kwargs:
        encoder = Encoder(session, inputs, parameters)
        key += [encoder.token(value, CONSTANT if frozen else SETTING) for value in kwargs.values()]
    signature = _signatures.get(tuple(key))
    if signature is None and tuple(key) not in _signatures:
        signature = _inferred(key, frame, inputs, parameters, frozen)
    if signature is None or (
        signature.integers and any(parameters[i] not in signature.range for i in signature.integers)
    ):
        return encode(function, args, kwargs, session, frozen=True)
    return signature, inputs, parameters


def calling_place() -> tuple[int, int]:
    frame = _user_frame(_frame(1))
    return id(frame.f_code), frame.f_lasti


def _user_frame(frame: FrameType) -> FrameType:
    while id(frame.f_code) not in _user_code:
        if not is_library(frame):
            if len(_user_code) >= MAX_SIGNATURES:
                _user_code.clear()
            _user_code[id(frame.f_code)] = frame.f_code
        elif frame.f_back is None:
            break
        else:
            frame = frame.f_back
    return frame


def _inferred(
    key: list[Any], frame: FrameType, inputs: list[Version], parameters: list[Any], frozen: bool
) -> Signature | None:
    source = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    signature: Signature | None
    signature = Signature(key[0], key[_HEAD:], key[3], source, frame.f_code, frame.f_lasti)
    try:
        signature.infer([version.whole for version in inputs], parameters)
    except (BoxingError, TypeError, ValueError):
        if frozen or all(version.whole is None for version in inputs):
            raise
        signature = None
    if len(_signatures) >= MAX_SIGNATURES:
        _signatures.clear()
    _signatures[tuple(key)] = signature
    return signature


def append(encoded: Encoded, args: Sequence[Any], kwargs: dict[str, Any], session: Session) -> Any:
    """The result of a call that writes nothing."""
    signature, inputs, parameters = encoded
    if signature.function in VIEW_FUNCTIONS and (views := _views(signature, args, kwargs)) is not None:
        return views
    returned = signature.returned
    results: tuple[Version, ...]
    if type(returned) is Result:
        version = Version(signature.results[0])
        results, returned = (version,), rooted(version, session)
    else:
        results = tuple(map(Version, signature.results))
        returned = map_leaves(lambda leaf: _returned(leaf, results, session), returned)
    if results:
        pending = session.trace.pending
        pending.append((signature, inputs, parameters, results))
        if len(pending) >= session.trace.next_look:
            session.trace.look(session)
        elif len(pending) == 1:
            # Only ranks that have met can tell when one of them reads alone.
            _ = session.team
    return returned


def _returned(leaf: Any, results: Sequence[Version], session: Session) -> Any:
    if isinstance(leaf, Result):
        return rooted(results[leaf.number], session)
    return local(leaf.copy(), session) if isinstance(leaf, np.ndarray) else leaf


def _views(signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What the call returns, if NumPy would give views."""
    position = viewed_position(signature.function)
    array = args[position] if position < len(args) else None
    if not isinstance(array, Handle) or array.held is not None or not root_of(array).view_type.shape:
        return None
    if array.starts not in signature.views:
        if len(signature.views) >= MAX_VIEWS:
            signature.views.clear()
        signature.views[array.starts] = views_from(
            View(array.view_type, array.starts), signature.function, args, kwargs
        )
    views = signature.views[array.starts]
    return views and map_leaves(lambda leaf: view_of(array, *views[leaf.number]), signature.returned)


def record(function: Any, args: Sequence[Any], kwargs: dict[str, Any], session: Session) -> Any:
    return append(encode(function, args, kwargs, session), args, kwargs, session)


def append_write(encoded: Encoded, root: Handle) -> None:
    signature, inputs, parameters = encoded
    old, new, trace = inputs[0], Version(signature.results[0]), root.session.trace
    if type(old.owner) is not Loan:
        old.owner = nobody
    old.overwritten, new.owner, root.version, root.given = True, ref(root), new, None
    trace.pending.append((signature, inputs, parameters, (new,)))
    if len(trace.pending) >= trace.next_look:
        trace.look(root.session)
