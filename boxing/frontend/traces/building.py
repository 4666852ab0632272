"""Replays entries as a program, and chooses how its results lie."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from boxing.errors import blaming
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.signatures import INDICES, POSITION, Slot, boxed
from boxing.frontend.traces.steering import SteeredTape
from boxing.frontend.traces.versions import Entry, Outline, Version
from boxing.ir import Program, Spec
from boxing.ir.structure import Output
from boxing.layouts import Layout, Mesh
from boxing.recording import Tensor

Feed = tuple[bool, int]
"""Where a plan's input comes from: whether it is a parameter, and its place among those or the outline's inputs."""


class Builder:
    def __init__(self, outline: Outline, dynamic: Collection[int], donated: Collection[Version], settings: Settings):
        """The parameters at the places in `dynamic` become inputs."""
        self.tape, self.feeds = SteeredTape(settings), list[Feed]()
        self._outline, self._dynamic, self._donated = outline, dynamic, donated
        self._places = {version: place for place, version in enumerate(outline.inputs)}
        self._tensors: dict[Version, Tensor] = {}
        self._wholes: dict[tuple[Version, Mesh], Tensor] = {}
        self._fixed = {each: (each.layout, each.placed) for each in outline.numbers if each.layout is not None}
        """The layouts that are no longer to be chosen, and whether each is the user's."""
        self._sources: dict[Version, str] = {}
        self._names = {each: name for entry in outline.entries for each, name in zip(entry[1], entry[0].names)}
        first = 0
        for entry in outline.entries:
            with blaming(entry[0].source):
                self._replay(entry, first)
            first += len(entry[2])

    def _replay(self, entry: Entry, first: int) -> None:
        signature, inputs, parameters, results = entry
        shared = {version: self._tensor(version) for version in inputs if version.whole is None}
        layouts = [*(tensor.layout for tensor in shared.values()), *signature.layouts]
        mesh = next((layout.mesh for layout in layouts if layout is not None), self.tape.settings.mesh)
        values, known = list(parameters), set()
        for place, slot in enumerate(signature.slots):
            if first + place in self._dynamic:
                values[place] = self._parameter(first + place, slot, mesh)
            else:
                known.add(slot.input)
        bases = [
            version.whole if place in known else shared[version] if version in shared else self._whole(version, mesh)
            for place, version in enumerate(inputs)
        ]
        for version, tensor in zip(results, signature.replay(self.tape, bases, values), strict=True):
            self._tensors[version], self._sources[version] = tensor, signature.source
        if signature.function is boxed and results[0].type.shape:
            self._fixed.setdefault(results[0], (signature.layouts[0], True))
        elif signature.is_write and inputs[0] in self._fixed:
            self._fixed.setdefault(results[0], self._fixed[inputs[0]])

    def _input(self, feed: Feed, spec: Spec, layout: Layout, placed: bool = False, donate: bool = False) -> Tensor:
        self.feeds.append(feed)
        name = f"number{len(self.feeds)}" if feed[0] else self._names.get(self._outline.inputs[feed[1]])
        return self.tape.input(name or f"array{len(self.feeds)}", spec, layout, placed, donate)

    def _tensor(self, version: Version) -> Tensor:
        if version not in self._tensors:
            feed, spec = (False, self._places[version]), version.type.base
            self._tensors[version] = self._input(feed, spec, *self._fixed[version], version in self._donated)
        return self._tensors[version].__detach__()

    def _whole(self, version: Version, mesh: Mesh) -> Tensor:
        if (version, mesh) not in self._wholes:
            self._wholes[version, mesh] = self._input((False, self._places[version]), version.type.base, Layout(mesh))
        return self._wholes[version, mesh].__detach__()

    def _parameter(self, place: int, slot: Slot, mesh: Mesh) -> Tensor | None:
        if slot.kind == INDICES:
            return None
        dtype = np.dtype(int if slot.kind == POSITION else slot.kind)
        tensor = self._input((True, place), Spec((), dtype), Layout(mesh))
        if slot.kind != POSITION:
            tensor.weak, self.tape.has_weak = slot.kind, True
        return tensor

    def layout_of(self, version: Version) -> tuple[Layout, bool]:
        """How one of the entries' results will lie, and whether that follows from a layout of the user's."""
        if version in self._fixed:
            return self._fixed[version]
        tensor = self._tensors[version]
        return self.tape.natural_layout(tensor), tensor.value in self.tape.placed

    def program(self, outputs: Iterable[Version]) -> Program:
        replaced = {old.type.base for old in self._outline.inputs if old in self._donated}
        for number, version in enumerate(outputs, 1):
            tensor, name = self._tensors[version], f"result{number}"
            with blaming(self._sources[version]):
                if version not in self._fixed and self.tape.has_open_cuts(tensor):
                    self.tape.record(Output(name, None), [tensor])
                    continue
                layout, placed = self.layout_of(version)
                is_default = not (placed or version in self._fixed or version.type.base in replaced)
                self.tape.record(Output(name, layout, is_default=is_default), [tensor])
        return tuple(self.tape.nodes)
