"""The state of a `bx.Array`, which is in one of five forms.

- Local: small, computed and whole on every rank. `held` is a NumPy array or scalar, and calls on it run at once.
- A root: `version` is its value, pending or computed.
- A view: `view_type` and `starts` say which part of its `root` it shows.
- Concrete: `given` is the storage that a plan or the user gave. It may be local as well.
- Deferred: `shown` is a mask read that has not been carried out. Any use but a few makes it a root.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, ClassVar
from weakref import ref

import numpy as np

from boxing.errors import ArgumentError
from boxing.frontend import reading
from boxing.frontend.traces.sessions import Session, session_for
from boxing.frontend.traces.snapshots import type_of
from boxing.frontend.traces.versions import SMALL, Version
from boxing.ir.spec import BFLOAT16
from boxing.layouts import Layout
from boxing.recording import Tape
from boxing.recording.operand import Operand
from boxing.recording.trees import map_leaves
from boxing.recording.view_functions import memory_order
from boxing.recording.views import Starts, ViewType
from boxing.runtime.arrays.shards import Shards

tracer: ContextVar[Tape | None] = ContextVar("tracer", default=None)
"""The tape of the jitted function that is being recorded."""
constructing: ContextVar[Tape | None] = ContextVar("constructing", default=None)
"""The tape of the graph on whose tensors a jitted function has been called."""


def making_tape() -> Tape | None:
    """Where constructors make tensors, if they do."""
    return tracer.get() or constructing.get()


class Handle(Operand):
    __slots__ = ("__weakref__", "given", "held", "root", "session", "shown", "starts", "version", "view_type")
    public: ClassVar[type[Handle]]
    """The class that results have."""

    held: Any
    version: Version | None
    root: Handle | None
    given: Shards | None
    session: Session
    view_type: ViewType
    starts: Starts
    shown: Any
    """A copy that stands for a view or a concrete array, with what tells whether it is still current."""

    def __settle__(self, version: Version, layout: Layout) -> None:
        """Become local, laid out in memory as NumPy would have it, so that its views are NumPy's."""
        value = version.whole
        if not version.type.shape:
            value = value[()]
        elif order := memory_order(version.type.strides):
            value = value.transpose(order).copy().transpose(np.argsort(order))
        else:
            value = value.copy()
        self.held, self.version = value, None
        if layout.mesh is not self.session.everywhere.mesh and layout != self.session.everywhere:
            self.session = self.session.on(layout.mesh)
        if not version.type.shape:
            version.whole = value
            self.session.trace.snapshots.remember(version)


_new = object.__new__


def local(value: Any, session: Session) -> Any:
    array = _new(Handle.public)
    array.held, array.session = value, session
    array.version = array.root = array.given = None
    return array


def rooted(version: Version, session: Session) -> Any:
    array = _new(Handle.public)
    array.version, array.session, array.view_type, array.starts = version, session, version.type, ()
    array.held = array.root = array.given = None
    version.owner = ref(array)
    return array


def view_of(array: Handle, kind: ViewType, starts: Starts) -> Any:
    view = _new(Handle.public)
    view.root = array if array.root is None else array.root
    view.session, view.view_type, view.starts = array.session, kind, starts
    view.held = view.version = view.given = view.shown = None
    return view


def root_of(array: Handle) -> Handle:
    return array if array.root is None else array.root


def held_value(array: Handle) -> Any:
    """Its NumPy array or scalar, or None if it is not local. Every slot that its form uses is set afterwards."""
    if array.held is not None or array.version is not None:
        return array.held
    root = array.root
    if root is None:
        if not hasattr(array, "view_type"):
            _open(array)
        elif array.given is None:
            selected = array.shown.selected()
            array.held, array.version, array.shown = selected.held, selected.version, None
            if array.version is not None:
                array.view_type, array.version.owner = array.version.type, ref(array)
    elif root.held is not None:
        array.held, array.root = array.view_type.get(root.held, array.starts), None
    return array.held


def is_deferred(array: Handle) -> bool:
    return array.version is None and array.held is None and array.root is None and array.given is None


def _open(array: Handle) -> None:
    """A concrete array joins a session only when something is computed from it."""
    storage = array.given
    assert storage is not None
    array.session = session_for(storage.layout.mesh, storage.type.comm)
    array.view_type, array.starts, array.shown = type_of(storage.type), (), None
    if array.view_type.size <= SMALL and array.session.is_everywhere(storage.layout):
        array.held = reading.whole(storage, "computing")
        # The ranks of a simulation must all see a write.
        storage.buffers = dict.fromkeys(storage.buffers, array.held)


def is_scalar(array: Handle) -> bool:
    """Whether NumPy would have a scalar here, which never changes."""
    return (
        not array.shape and array.root is None and (array.given is not None or not isinstance(array.held, np.ndarray))
    )


def is_numeric(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and (
        value.dtype.kind in "fiubc" or value.dtype == BFLOAT16
    )


def unwrapped(tree: Any) -> Any:
    """With NumPy's values in place of the local arrays."""
    return map_leaves(
        lambda leaf: leaf if not isinstance(leaf, Handle) or held_value(leaf) is None else leaf.held, tree
    )


def require_same_ranks(one: Session, other: Session) -> None:
    if one.trace is not other.trace:
        raise ArgumentError(
            "these arrays lie on different communicators, or only one is simulated. Make them inside the same "
            "bx.use, or pass one's .numpy()."
        )
