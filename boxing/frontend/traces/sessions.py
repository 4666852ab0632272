"""`bx.use`: the mesh, communicator and options that lazy arrays are made under."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from boxing import rehearsal
from boxing.compiler import checked_options
from boxing.errors import LayoutError, RunError
from boxing.frontend.functions import checked_timeout, checked_transport
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.trace import Trace, trace_of
from boxing.layouts import Mesh
from boxing.passes.options import Options
from boxing.runtime.job import world

SIMULATE = "simulate"


@dataclass(frozen=True, eq=False)
class Session(Settings):
    trace: Trace = field(repr=False)

    def on(self, mesh: Mesh) -> Session:
        """The session of an array that the user has laid out on this mesh."""
        if mesh == self.mesh:
            return self
        self.require(mesh)
        return (
            session_of(mesh, self.transport, self.timeout, self.options, self.trace)
            if self.is_covered_by(mesh)
            else self
        )

    def require(self, mesh: Mesh) -> None:
        if self.transport != SIMULATE and (needed := max(mesh.ranks) + 1) > self.ranks:
            raise RunError(
                f"{mesh!r} needs {needed} ranks, but there {'is' if self.ranks == 1 else 'are'} {self.ranks}. Launch "
                f'with boxing run -n {needed}, or work inside bx.use(mesh, transport="simulate").'
            )


_sessions: dict[Any, Session] = {}


def session_of(mesh: Mesh, transport: str, timeout: float | None, options: Options, trace: Trace) -> Session:
    """Equal settings are one session, so that they share their plans."""
    key = mesh, transport, timeout, options, trace
    if key not in _sessions:
        _sessions[key] = Session(mesh, transport, timeout, options, trace.comm, trace)
    return _sessions[key]


_chosen: ContextVar[Session | None] = ContextVar("session", default=None)


chosen = _chosen.get
"""The session of the innermost `bx.use`, if any."""


def current() -> Session:
    return _chosen.get() or _default(trace_of(world.communicator()))


@lru_cache
def _default(trace: Trace) -> Session:
    return session_of(Mesh(x=1 if trace.comm is None else trace.comm.size), "auto", 600, Options(), trace)


def session_for(mesh: Mesh, comm: world.Comm | None) -> Session:
    """For an array that a loaded plan gave, or that was made of shards."""
    trace = trace_of(comm)
    outer = given if (given := chosen()) and given.trace is trace else _default(trace)
    if comm is None and mesh.ranks != (0,):
        return session_of(mesh, SIMULATE, outer.timeout, outer.options, trace)
    return outer.on(mesh)


def with_options(session: Session, options: dict[str, Any]) -> Session:
    merged = {each.name: getattr(session.options, each.name) for each in fields(Options)} | options
    return session_of(session.mesh, session.transport, session.timeout, checked_options(merged), session.trace)


_KEPT: Any = object()


@contextmanager
def use(
    mesh: Mesh | None = None, comm: Any = None, transport: str = _KEPT, timeout: float | None = _KEPT, **options: Any
) -> Iterator[None]:
    """Set these, and the options of `bx.compile`, for the lazy arrays that are made inside and for `bx.jit`.

    What is left out stays as an outer block has it. At first the mesh is all the ranks along one axis, the
    transport is "auto" and the timeout is 600 seconds. With `transport="simulate"`, any mesh runs in one process.
    """
    if mesh is not None and not isinstance(mesh, Mesh):
        raise LayoutError(f"bx.use takes a mesh first, not {mesh!r}. Make one as in bx.Mesh(x=4).")
    outer = _chosen.get()
    transport = (outer.transport if outer else "auto") if transport is _KEPT else checked_transport(transport)
    transport = SIMULATE if rehearsal.current else transport
    timeout = (outer.timeout if outer else 600) if timeout is _KEPT else checked_timeout(timeout)
    with world.using(comm):
        trace = trace_of(None if transport == SIMULATE else world.communicator())
        inherited = outer if outer and outer.trace is trace and comm is None else _default(trace)
        inner = session_of(mesh or inherited.mesh, transport, timeout, (outer or inherited).options, trace)
        inner.require(inner.mesh)
        token = _chosen.set(with_options(inner, options) if options else inner)
        try:
            yield
        finally:
            _chosen.reset(token)
