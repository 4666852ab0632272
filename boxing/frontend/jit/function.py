"""The jitted function, which finds or makes the recording that suits each call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from boxing import rehearsal
from boxing.compiler import checked_options
from boxing.errors import ArgumentError, DTypeError, GraphError, user_line
from boxing.frontend.jit import running
from boxing.frontend.jit.closures import Path, reachable
from boxing.frontend.jit.nests import by_value, containers, named_leaves, with_layouts
from boxing.frontend.jit.operands import Abstract, Form, Grouping, form_of, grouped, input_of
from boxing.frontend.jit.recording import JitTape, Recording
from boxing.frontend.lazy.computing import whole_value
from boxing.frontend.lazy.handles import (
    Handle,
    constructing,
    held_value,
    is_numeric,
    making_tape,
    require_same_ranks,
    tracer,
)
from boxing.frontend.traces.sessions import Session, chosen, current, session_for, with_options
from boxing.layouts import Layout
from boxing.plan import Plan
from boxing.recording import Tape, Tensor
from boxing.recording.dispatch import refuse_lookalike
from boxing.recording.trees import children, rebuilt, refill
from boxing.runtime.arrays.datasets import is_dataset

MAX_RECORDINGS = 128
"""Of one function. The oldest goes first."""
_ARRAYS = (Handle, Tensor, Abstract)


def _is_operand(leaf: Any) -> bool:
    if isinstance(leaf, _ARRAYS) or type(leaf) is float or is_numeric(leaf):
        return True
    refuse_lookalike(leaf)
    return isinstance(leaf, np.memmap) or is_dataset(leaf)


def _flatten(tree: Any, key: list[Any], operands: list[Any]) -> None:
    if _is_operand(tree):
        key.append(None)
        operands.append(tree)
    elif (items := children(tree)) is None:
        key.append(by_value(tree))
    else:
        key.append((type(tree), *items))
        for item in items.values():
            _flatten(item, key, operands)


class _Closed(NamedTuple):
    """An array that the function closes over."""

    paths: Sequence[Path]
    array: Handle | None
    """Only if no path leads to it."""
    siblings: int
    """The length of the list or dict that it is in."""


class _Call(NamedTuple):
    """The operands of one call: those among its arguments, and then those that it closes over."""

    operands: list[Any]
    grouping: Grouping
    values: list[Any]
    forms: tuple[Form, ...]
    session: Session


class _Family:
    """The recordings for calls whose arguments nest alike, and have the same static values."""

    def __init__(self) -> None:
        self.closed: list[_Closed] = []
        self.recordings: dict[Any, Recording] = {}

    def closed_arrays(self) -> list[Handle]:
        """Where one array had several names that have since parted, it is not known which the function uses."""
        arrays = []
        for paths, fixed, siblings in self.closed:
            array = paths[0].get() if paths else fixed
            has_moved = paths and (paths[0].siblings() != siblings or any(p.get() is not array for p in paths[1:]))
            if has_moved or not isinstance(array, Handle):
                self.closed, self.recordings = [], {}
                return []
            arrays.append(array)
        return arrays


class Jitted:
    """What `bx.jit` returns. Call it as the function."""

    def __init__(self, function: Callable[..., Any], static: Any, out: Any, options: dict[str, Any]) -> None:
        if not callable(function):
            raise DTypeError(f"bx.jit takes a function first, not {function!r}. Give static= and out= by name.")
        functools.update_wrapper(self, function, updated=())
        checked_options(options)
        self._function, self._out, self._options, self._source = function, out, options, user_line()
        try:
            self._parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            self._parameters = []
        self._positional = [each.name for each in self._parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._static = self._checked_static([static] if isinstance(static, str | int) else list(static))
        self._families: dict[Any, _Family] = {}
        self._sessions: dict[Session, Session] = {}

    def _checked_static(self, given: Sequence[Any]) -> frozenset[int | str]:
        """Each by its name and by its position."""
        names = [each.name for each in self._parameters]
        is_open = not names or any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in self._parameters)
        for each in given:
            if each not in names and each not in range(len(self._positional)) and not is_open:
                raise ArgumentError(f"static= names {each!r}, but the parameters are {', '.join(names)}. Name those.")
        pairs = [pair for pair in enumerate(self._positional) if pair[0] in given or pair[1] in given]
        return frozenset([*given, *(each for pair in pairs for each in pair)])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        family, operands = self._family(args, kwargs)
        tape = making_tape()
        for operand in operands:
            if isinstance(operand, Tensor):
                tape = operand.tape
            elif type(operand) is Abstract:
                raise ArgumentError("an array from bx.abstract has no values to run on. Pass it to f.plan.")
        if tape is not None:
            return self._inline(tape, args, kwargs)
        recording, call = self._recording(family, operands, args, kwargs, runs=True)
        run = running.Run(recording, call.grouping.bases, call.values, call.forms, call.session)
        if recording.changed:
            found = list(containers(self._dynamic(args, kwargs)))
            for number, items in recording.changed:
                refill(found[number], run.filled(items))
        for path, value in recording.rebound:
            path.set(run.filled(value))
        return run.filled(recording.returned)

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The plan for these arguments. It needs no MPI, and `bx.abstract` may stand in for any array."""
        recording, call = self._recording(*self._family(args, kwargs), args, kwargs, runs=False)
        if not recording.results:
            raise GraphError("this function computes nothing. Return an array, or write to an argument.")
        plan = running.compiled(recording, call.forms, call.session).runner.plan
        if rehearsal.current:
            rehearsal.current.note_plan(plan)
        return plan

    def _inline(self, tape: Tape, args: Any, kwargs: dict[str, Any]) -> Any:
        token = constructing.set(tape)
        try:
            return with_layouts(self._function(*args, **kwargs), self._out, _laid_out)
        finally:
            constructing.reset(token)

    def _dynamic(self, args: Any, kwargs: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
        """Each argument that is not static, after its name."""
        given: Any = [(place, arg) for place, arg in (*enumerate(args), *kwargs.items()) if place not in self._static]
        names = dict(enumerate(self._positional))
        return tuple((names.get(at, f"args[{at}]") if isinstance(at, int) else at, arg) for at, arg in given)

    def _family(self, args: Any, kwargs: dict[str, Any]) -> tuple[_Family, list[Any]]:
        key: list[Any] = [tuple(kwargs)]
        operands: list[Any] = []
        for place, arg in (*enumerate(args), *kwargs.items()):
            if place in self._static:
                key.append(by_value(arg))
            elif isinstance(arg, Handle):
                key.append(None)
                operands.append(arg)
            else:
                _flatten(arg, key, operands)
        if (family := self._families.get(frozen := tuple(key))) is None:
            family = self._families[frozen] = _Family()
            _bound(self._families)
        return family, operands

    def _session(self, operands: Sequence[Any]) -> Session:
        """That of the first array that is split, with the options of `bx.use` and of this function."""
        outer, remote, other = chosen(), None, None
        for operand in operands:
            if isinstance(operand, Handle):
                if held_value(operand) is not None:
                    other = other or operand.session
                elif remote is None:
                    remote = operand.session
                elif operand.session is not remote:
                    require_same_ranks(remote, operand.session)
            elif type(operand) is Abstract and operand.layout and remote is None:
                remote = session_for(operand.layout.mesh, None)
        if remote is None:
            session = outer or other or current()
        else:
            session = outer.on(remote.mesh) if outer and outer is not remote and outer.trace is remote.trace else remote
        if self._options and session not in self._sessions:
            self._sessions[session] = with_options(session, self._options)
        return self._sessions.get(session, session)

    def _call(self, operands: list[Any], runs: bool) -> _Call:
        session, grouping = self._session(operands), grouped(operands)
        values, forms, pending = [], [], []
        for base in grouping.bases:
            values.append(value := input_of(base, session))
            if runs and isinstance(value, Handle) and value.version is not None and value.version.storage is None:
                pending.append(value.version)
            elif not pending:
                forms.append(form_of(base, value, session))
        if pending:
            session.trace.compute(pending, session)
            return self._call(operands, runs)
        return _Call(operands, grouping, values, tuple(forms), session)

    def _recording(
        self, family: _Family, operands: list[Any], args: Any, kwargs: dict[str, Any], runs: bool
    ) -> tuple[Recording, _Call]:
        while True:
            call = self._call(operands + family.closed_arrays(), runs)
            if (found := family.recordings.get((call.forms, call.grouping.places, call.session))) is not None:
                return found, call
            self._record(family, call, args, kwargs)

    def _record(self, family: _Family, call: _Call, args: Any, kwargs: dict[str, Any]) -> None:
        """The recording is kept unless the function closes over an array that turns out to alias another operand."""
        dynamic = self._dynamic(args, kwargs)
        leaves = [leaf for name, arg in dynamic for leaf in named_leaves(arg, name)]
        names = [name for name, leaf in leaves if _is_operand(leaf)]
        names += [str(paths[0]) if paths else "array" for paths, *_ in family.closed]
        first_names = {base: name for name, (base, _) in reversed(list(zip(names, call.grouping.places)))}
        tape = JitTape(call.session, call.forms, [first_names[base] for base in range(len(call.forms))])
        tensors = iter(tape.tensors_for(call.operands, call.grouping))
        places = dict((*enumerate(args), *kwargs.items()))
        for place, arg in places.items():
            if place in self._static and isinstance(arg, Handle):
                places[place] = np.array(whole_value(arg))[()]
        statics = [arg for place, arg in places.items() if place in self._static]
        for place in [place for place in places if place not in self._static]:
            places[place] = rebuilt(places[place], lambda leaf: next(tensors) if _is_operand(leaf) else leaf)
        args, kwargs = [places[place] for place in range(len(args))], {name: places[name] for name in kwargs}
        known = reachable([self._function, *statics, *(leaf for _, leaf in leaves if not _is_operand(leaf))])
        tape.known_names = {id(array): str(path) for path, array in reversed(known)}
        before = [(each, children(each)) for each in containers(self._dynamic(args, kwargs))]
        token = tracer.set(tape)
        try:
            returned = self._function(*args, **kwargs)
        finally:
            tracer.reset(token)
            rebound = [(path, now) for path, array in known if (now := path.get()) is not array]
            for path, array in known:
                if path.get() is not array:
                    path.set(array)
        changed = [(number, now) for number, (each, old) in enumerate(before) if _differ(old, now := children(each))]
        returned, changed, rebound = (
            tape.returned(returned, self._out),
            [(number, tape.returned(items)) for number, items in changed],
            [(path, tape.returned(value)) for path, value in rebound],
        )
        written, places_now = tape.written(), call.grouping.places
        if tape.late:
            family.recordings.clear()
            for late in tape.late:
                paths = [path for path, array in known if array is late]
                family.closed.append(_Closed(paths, None if paths else late, paths[0].siblings() if paths else 0))
            places_now += tuple((len(call.forms) + number, None) for number in range(len(tape.late)))
        recording = Recording(*tape.finished(self._function, self._source), written, returned, changed, rebound)
        family.recordings[tuple(tape.forms), places_now, call.session] = recording
        _bound(family.recordings)


class _Bound(functools.partial[Any]):
    """A jitted method of one object."""

    def plan(self, *args: Any, **kwargs: Any) -> Any:
        return self.func.plan(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


def _bound(cache: dict[Any, Any]) -> None:
    if len(cache) > MAX_RECORDINGS:
        del cache[next(iter(cache))]


def _differ(old: Any, new: Any) -> bool:
    """After +=, a container has another tensor for the same array."""
    return list(old) != list(new) or not all(
        one is other
        or (isinstance(one, Tensor) and isinstance(other, Tensor) and one.binding.place == other.binding.place)
        for one, other in zip(old.values(), new.values())
    )


def _laid_out(leaf: Any, layout: Layout | None) -> Any:
    return leaf.to(layout) if layout and isinstance(leaf, Tensor) else leaf


@overload
def jit(f: Callable[..., Any], static: Any = (), out: Any = None, **options: Any) -> Jitted: ...
@overload
def jit(
    f: None = None, static: Any = (), out: Any = None, **options: Any
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(f: Callable[..., Any] | None = None, static: Any = (), out: Any = None, **options: Any) -> Any:
    """Record a function once, and run it as one plan in each call. It is also a decorator, with or without arguments.

    Arrays, floats and NumPy's scalars are run-time values. Other arguments, and those that `static` names by name
    or position, select a plan. `out` gives the results' layouts, and the options are those of `bx.compile`.
    """
    return functools.partial(jit, static=static, out=out, **options) if f is None else Jitted(f, static, out, options)
