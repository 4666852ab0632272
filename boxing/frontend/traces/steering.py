"""Splits large work that no layout of the user's has a say in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.versions import SMALL
from boxing.ir import Op, Shape, Spec, Value
from boxing.ir.op import result_specs
from boxing.ir.structure import Input, Sink, To
from boxing.layouts import Layout, Mesh
from boxing.recording import Tape, Tensor


class SteeredTape(Tape):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.placed: set[Value] = set()
        """The values whose layouts follow from the user's."""
        self.boxed: set[Value] = set()
        """Those that follow from a boxing on this tape."""
        self._inputs: defaultdict[Shape, list[Input]] = defaultdict(list)
        self.anywhere: set[Value] = set()
        """Those made only of values that every rank has, which serve on any mesh."""

    def input(self, name: str, spec: Spec, layout: Layout, placed: bool = False, donate: bool = False) -> Tensor:
        (tensor,) = self.record(op := Input(name, spec, layout, donate))
        self._inputs[spec.shape].append(op)
        if placed:
            self.placed.add(tensor.value)
        return tensor

    def record(self, op: Op, args: Sequence[Any] = ()) -> tuple[Tensor, ...]:
        tensors = [self.tensor(arg) for arg in args]
        values = [tensor.value for tensor in tensors]
        if self.anywhere.isdisjoint(values) or isinstance(op, To):
            return self._steered(op, tensors)
        layouts = [self.written_layout(value) for value in values if value not in self.anywhere]
        if (mesh := next((layout.mesh for layout in layouts if layout), None)) is None:
            results = self._steered(op, tensors)
            self.anywhere.update(result.value for result in results if result.size <= SMALL)
            return results
        return self._steered(op, [self._on(mesh, each) if each.value in self.anywhere else each for each in tensors])

    def _on(self, mesh: Mesh, tensor: Tensor) -> Tensor:
        layout = self.written_layout(tensor.value)
        return tensor if layout is None or layout.mesh == mesh else super().record(To(Layout(mesh)), [tensor])[0]

    def _steered(self, op: Op, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        values = [tensor.value for tensor in tensors]
        if isinstance(op, To) or not self.placed.isdisjoint(values):
            results = super().record(op, tensors)
            self.placed.update(result.value for result in results)
            if isinstance(op, To) or not self.boxed.isdisjoint(values):
                self.boxed.update(result.value for result in results)
            return results
        if self.settings.mesh.size == 1 or isinstance(op, Sink) or not values:
            return super().record(op, tensors)
        layouts = [layout for value in values if (layout := self.written_layout(value)) is not None]
        if any(layout.splits or layout.partial for layout in layouts):
            return super().record(op, tensors)
        if all(spec.size <= SMALL for spec in result_specs(op, [value.spec for value in values])):
            return super().record(op, list(map(self.split, tensors)))
        results = super().record(op, tensors)
        # What is made of constants alone is made wherever it is needed.
        # But not a large write: each sweep of a stencil would then be made once more for each shifted read.
        is_sweep = op.slice_written() is not None and tensors[1].size > SMALL
        return tuple(map(self.split, results)) if layouts or is_sweep else results

    def split(self, tensor: Tensor) -> Tensor:
        """In the layout that it would have as an array, if it is large."""
        layout = self.settings.layout_for(tensor.shape)
        return super().record(To(layout, asker="the default layout"), [tensor])[0] if layout.splits else tensor

    def natural_layout(self, tensor: Tensor) -> Layout:
        """For a result that was given none."""
        written = tensor.layout
        if written is None or not (tensor.value in self.placed or (written.splits and tensor.size > SMALL)):
            return self.settings.layout_for(tensor.shape)
        if not tensor.ndim:
            return self.settings.whole_on(written.mesh)
        return self._like_an_input(tensor) or written.without_partial()

    def _like_an_input(self, tensor: Tensor) -> Layout | None:
        """A result takes the cuts of an input that it may replace, which would otherwise drift from pass to pass."""
        if tensor.value not in self.boxed and (written := tensor.layout):
            uncut = _uncut(written.without_partial())
            for op in sorted(self._inputs[tensor.shape], key=lambda op: not op.donate):
                if _uncut(op.layout.fit(tensor.shape)) == uncut:
                    return op.layout.fit(tensor.shape)
        return None

    def has_open_cuts(self, tensor: Tensor) -> bool:
        """Whether slicing has left it uneven cuts that nothing asks for, so that the compiler may choose others."""
        if tensor.size <= SMALL or tensor.value in self.boxed or self._like_an_input(tensor):
            return False
        return any(split.pieces for split in self.natural_layout(tensor).splits)


def _uncut(layout: Layout) -> tuple[Any, ...]:
    return layout.mesh, [split[:2] for split in layout.splits], layout.partial
