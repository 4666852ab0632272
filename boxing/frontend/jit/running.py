"""Runs a recording on the operands of one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from boxing.errors import RunError
from boxing.frontend.jit.operands import Form
from boxing.frontend.jit.recording import Recording, Returned
from boxing.frontend.lazy.computing import compute, show
from boxing.frontend.lazy.handles import Handle, root_of, rooted
from boxing.frontend.lazy.loans import Loan, lend
from boxing.frontend.traces import agreement
from boxing.frontend.traces.plans import Variant, variant_of
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.trace import INTERRUPTED, settle
from boxing.frontend.traces.versions import Version, nobody, outline_of
from boxing.recording.trees import rebuilt
from boxing.runtime.arrays.shards import Shards


def compiled(recording: Recording, forms: Sequence[Form], session: Session) -> Variant:
    if recording.variant is None:
        inputs, results = [Version(form.type) for form in forms], [Version(each.type) for each in recording.results]
        for version, form in zip(inputs, forms):
            version.layout, version.placed, version.whole = form.layout, form.placed, None if form.layout else ()
        for version, result in zip(results, recording.results):
            version.layout, version.placed = result.layout, result.placed
        kept = {*inputs, *results}.difference(inputs[base] for base, _ in recording.written)
        recording.variant = variant_of(outline_of([(recording.signature, inputs, [], results)]), (), kept, session)
    return recording.variant


def _digest_of(recording: Recording, session: Session) -> int:
    return hash((recording.signature.token, agreement.stable_hash(session)))


class Run:
    """Collective. `values` has each base's `input_of`, and is computed."""

    __slots__ = ("_arrays", "_bases")

    def __init__(
        self, recording: Recording, bases: Sequence[Any], values: Sequence[Any], forms: Sequence[Form], session: Session
    ) -> None:
        self._bases = bases
        if not recording.results:
            return
        runner, feeds, _ = recording.variant or compiled(recording, forms, session)
        inputs, given = [], list[Any]()
        for value, form in zip(values, forms):
            if isinstance(value, Handle):
                version = value.version or lend(value)
                given.append(version.storage)
            else:
                version = Version(form.type)
                version.whole = value
                given.append(value)
            inputs.append(version)
        digest = 0
        if session.comm is not None:
            digest = hash((recording.digest or _digest_of(recording, session), *map(agreement.mark_of, inputs)))
            if not agreement.all_agree(agreement.CALLING, digest, session):
                raise agreement.explain_mismatch(outline_of([(recording.signature, inputs, [], ())]), session)
            if not recording.digest:
                # Recordings of one function differ by the order of their first runs, which all the ranks share.
                recording.signature.token = hash((recording.signature.token, next(session.trace.first_runs)))
                recording.digest = _digest_of(recording, session)
        runner.load()
        for base, _ in recording.written:
            if inputs[base].storage is not None and _is_still_read(inputs[base], session):
                buffers = {rank: session.pool.copy_of(buffer) for rank, buffer in given[base].buffers.items()}
                given[base] = Shards(given[base].type, buffers)
        try:
            made = runner.run([given[at] for _, at in feeds])
        except BaseException as error:
            for base, _ in recording.written:
                if given[base] is inputs[base].storage:
                    _spoil(bases[base], error)
            raise
        self._arrays = []
        for number, (storage, (kind, _, placed)) in enumerate(zip(made, recording.results)):
            version = Version(kind)
            version.placed, version.checksum = placed, hash((digest, number))
            self._arrays.append(rooted(version, session))
            settle(version, storage, session)
        if recording.written:
            self._write_back(recording, values)

    def _write_back(self, recording: Recording, values: Sequence[Any]) -> None:
        for number, result in recording.written:
            base, array = self._bases[number], self._arrays[result]
            if base is not values[number]:
                base[...] = array
                continue
            if base.version is not None:
                base.version.owner, base.version.overwritten = nobody, True
            base.given, base.held, base.version = None, array.held, array.version
            if base.version is not None:
                base.version.owner = ref(base)
        if views := [
            root_of(base) for number, _ in recording.written if (base := self._bases[number]).root is not None
        ]:
            compute(views)

    def filled(self, template: Any) -> Any:
        return self._leaf(template) if type(template) is Returned else rebuilt(template, self._leaf)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is not Returned:
            return leaf
        if leaf.base is None or leaf.view is None:
            return self._arrays[leaf.result or 0]
        base = self._bases[leaf.base] if isinstance(leaf.base, int) else self._leaf(leaf.base)
        if leaf.result is None:
            return base
        view = leaf.view.type.get(base, leaf.view.starts)
        if view.root is not None:
            show(view, self._arrays[leaf.result])
        return view


def _is_still_read(version: Version, session: Session) -> bool:
    pending = session.trace.pending
    return type(version.owner) is Loan or (bool(pending) and any(version in entry[1] for entry in pending))


def _spoil(array: Handle, error: BaseException) -> None:
    """After a failed run that was given its memory. Of a view, that was only a copy."""
    if array.root is not None:
        array.shown = None
    elif array.version is not None:
        array.version.storage = None
        array.version.error = error if isinstance(error, Exception) else RunError(INTERRUPTED)
        array.session.trace.has_failed = True
