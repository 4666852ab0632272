"""Runs a recording on the operands of one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from boxing.frontend.jit.operands import Form
from boxing.frontend.jit.recording import Recording, Returned
from boxing.frontend.lazy.computing import compute, show
from boxing.frontend.lazy.handles import Handle, root_of, rooted
from boxing.frontend.lazy.loans import Loan, lend
from boxing.frontend.traces.plans import variant_of
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.versions import Entry, Version, nobody, outline_of, somebody
from boxing.plan import Plan
from boxing.recording.trees import rebuilt


def _results(recording: Recording) -> list[Version]:
    versions = []
    for kind, layout, placed in recording.results:
        versions.append(version := Version(kind))
        version.layout, version.placed, version.owner = layout, placed, somebody
    return versions


def plan_of(recording: Recording, forms: Sequence[Form], session: Session) -> Plan:
    inputs, results = [Version(form.type) for form in forms], _results(recording)
    for version, form in zip(inputs, forms):
        version.layout, version.placed, version.whole = form.layout, form.placed, None if form.layout else ()
    kept = {*inputs, *results}.difference(inputs[base] for base, _ in recording.written)
    return variant_of(outline_of([(recording.signature, inputs, [], results)]), (), kept, session).runner.plan


class Run:
    """Collective. `values` has each base's `input_of`, and is computed."""

    def __init__(
        self, recording: Recording, bases: Sequence[Any], values: Sequence[Any], forms: Sequence[Form], session: Session
    ) -> None:
        self._bases, self._session = bases, session
        inputs, results = [], _results(recording)
        for value, form in zip(values, forms):
            if isinstance(value, Handle):
                inputs.append(value.version or lend(value))
            else:
                inputs.append(version := Version(form.type))
                version.whole = value
        entry: Entry = recording.signature, inputs, [], results
        self._arrays = [rooted(version, session) for version in results]
        if not results:
            return
        if not recording.written:
            session.trace.run_now(entry, (), session)
            return
        written = [(bases[base], values[base], inputs[base], results[number]) for base, number in recording.written]
        donated = [old for _, _, old, _ in written if old.owner is not somebody and type(old.owner) is not Loan]
        try:
            session.trace.run_now(entry, donated, session)
        finally:
            for (base, value, old, new), (_, number) in zip(written, recording.written):
                if not new.is_pending:
                    self._write_back(base, value, old, new, number)
        compute([root_of(base) for base, *_ in written if base.root is not None])

    def _write_back(self, base: Any, value: Any, old: Version, new: Version, number: int) -> None:
        array = self._arrays[number]
        if base is value:
            old.owner = old.owner if type(old.owner) is Loan else nobody
            base.given, base.held, base.version = None, array.held, array.version
            new.owner, self._arrays[number] = ref(base), base
        elif new.error is None:
            base[...] = array
        elif base.root is not None:
            base.shown = None

    def filled(self, template: Any) -> Any:
        return self._leaf(template) if type(template) is Returned else rebuilt(template, self._leaf)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is not Returned:
            return leaf
        if leaf.base is None or leaf.view is None:
            return self._arrays[leaf.result or 0]
        base = self._bases[leaf.base]
        if leaf.result is None:
            return base
        view = leaf.view.type.get(base, leaf.view.starts)
        if view.root is not None:
            show(view, self._arrays[leaf.result])
        return view
