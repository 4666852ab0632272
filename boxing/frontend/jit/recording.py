"""Records a function on tensors that stand for its operands, and notes all that a call of it does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import GraphError
from boxing.frontend.jit.nests import named_leaves, with_layouts
from boxing.frontend.jit.operands import ARRAY, FLOAT, FOREIGN, READ_ONLY, Form, Grouping, form_of, input_of
from boxing.frontend.lazy.handles import Handle, is_numeric
from boxing.frontend.traces.plans import Variant
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.signatures import TAPE, Signature
from boxing.frontend.traces.steering import SteeredTape
from boxing.ir import Node, Op, Value
from boxing.ir.structure import Input
from boxing.layouts import Layout
from boxing.recording import Tape, Tensor
from boxing.recording.aliases import Binding
from boxing.recording.tensor import alias
from boxing.recording.views import View, ViewType, base_type


class Returned:
    """In the place of a tensor among a function's results."""

    def __init__(self, result: int | None, base: int | Returned | None = None, view: View | None = None) -> None:
        self.result = result
        """Which of the plan's results has its value. None if it is all of an operand."""
        self.base, self.view = base, view
        """Which operand or other result it is a view of, if any."""


class Result(NamedTuple):
    type: ViewType
    layout: Layout | None
    placed: bool


class Inlined:
    """A recorded function, which is recorded again by copying its nodes."""

    def __init__(self, name: str, nodes: Sequence[Node], inputs: list[Value], outputs: list[tuple[Value, Op]]) -> None:
        self.__name__, self._nodes, self._inputs, self._outputs = name, nodes, inputs, outputs
        # One rank may record alone, so `stable_text` must not number these. Their first runs do.
        self.__qualname__ = type(self).__qualname__

    def __call__(self, tape: Tape, *tensors: Tensor) -> list[Tensor]:
        renamed = {old: tensor.value for old, tensor in zip(self._inputs, tensors)}
        tape.nodes += [node.reading(renamed) for node in self._nodes if not isinstance(node.op, Input)]
        return [Tensor(tape, renamed.get(value, value), op) for value, op in self._outputs]


@dataclass(eq=False)
class Recording:
    signature: Signature
    results: list[Result]
    written: list[tuple[int, int]]
    """Each base that the function wrote, and the result with its new contents."""
    returned: Any
    """With `Returned` for each tensor."""
    changed: list[tuple[int, Any]]
    """Each list, dict or dataclass among the arguments that was given other children, and those."""
    rebound: list[tuple[Any, Any]]
    """Each path that was given another value, and that."""
    variant: Variant | None = None
    """Once it is compiled. The bases that it writes are donated."""
    digest: int = 0
    """Once the ranks have agreed to run it."""


class JitTape(SteeredTape):
    def __init__(self, session: Session, forms: Sequence[Form], names: Sequence[str]) -> None:
        super().__init__(session)
        self.session = session
        self.forms, self.names, self.bases = list[Form](), list[str](), list[Tensor]()
        self.late: list[Handle] = []
        """The arrays that were met only while recording. Each is one more base."""
        self.known_names: dict[int, str] = {}
        self._adopted_arrays: dict[int, Tensor] = {}
        self._first_values: list[Value] = []
        self._outputs: dict[Tensor, int] = {}
        self._views, self._wholes = Counter[Binding](), dict[Binding, Tensor]()
        """For the bases of results, how many show each, and a tensor for all of it."""
        self._results: list[Result] = []
        self._mesh = next((form.layout.mesh for form in forms if form.layout), session.mesh)
        for form, name in zip(forms, names):
            self._add_base(form, name)

    def _add_base(self, form: Form, name: str) -> Tensor:
        while name in self.names:
            name += "'"
        tensor = self.input(name, form.type.base, form.layout or Layout(self._mesh), form.placed)
        binding = tensor.binding
        binding.lie_in(binding, View(form.type))
        binding.permuted, binding.stored = (
            int(form.type is not base_type(form.type.base)),
            form.kind in (ARRAY, FOREIGN),
        )
        if form.layout is None:
            self.anywhere.add(tensor.value)
        if form.kind == FLOAT:
            tensor.weak, self.has_weak = float, True
        self.forms.append(form)
        self.names.append(name)
        self.bases.append(tensor)
        self._first_values.append(tensor.value)
        return tensor

    def tensors_for(self, operands: Sequence[Any], grouping: Grouping) -> list[Tensor]:
        tensors = []
        for operand, (number, view) in zip(operands, grouping.places):
            tensor = base = self.bases[number]
            if view is not None:
                tensor = alias(base.binding, view, view.type.get(base, view.starts))
            tensors.append(
                self._adopted_arrays.setdefault(id(operand), tensor) if isinstance(operand, Handle) else tensor
            )
        return tensors

    def adopt(self, array: Any) -> Any:
        if id(array) not in self._adopted_arrays:
            self.late.append(array)
            form = form_of(array, input_of(array, self.session), self.session)
            self._adopted_arrays[id(array)] = self._add_base(form, self.known_names.get(id(array), "array"))
        return self._adopted_arrays[id(array)]

    def how_to_read(self, tensor: Tensor) -> str:
        floats = [base.value for base in self.bases if base.weak]
        read = {tensor.value, *(arg for node in self.between(floats, tensor.value) for arg in node.args)}
        if names := [name for name, base in zip(self.names, self.bases) if base.weak and base.value in read]:
            return f"{names[0]} is a float, so it is a run-time value. Name it in bx.jit's static= to compile it in."
        return "Return it from the jitted function, or name the argument that it comes from in bx.jit's static=."

    def returned(self, tree: Any, out: Any = None) -> Any:
        """The tree with `Returned` for each array."""
        tensors = {leaf for _, leaf in named_leaves(tree, "") if isinstance(leaf, Tensor)}
        self._views = Counter(tensor.binding.place[0] for tensor in tensors)
        return with_layouts(tree, out, self._returned)

    def _returned(self, leaf: Any, layout: Layout | None) -> Any:
        if not isinstance(leaf, Tensor | Handle) and not (isinstance(leaf, np.ndarray) and is_numeric(leaf)):
            return leaf
        tensor = self.tensor(leaf)
        if layout is not None:
            return Returned(self._output(tensor.to(layout), layout if tensor.ndim else None))
        base, view = tensor.binding.place
        for number, operand in enumerate(self.bases):
            if operand.binding is base and self.forms[number].kind in (ARRAY, READ_ONLY):
                return Returned(self._output(tensor) if view.type.steps else None, number, view)
        if self._views[base] > 1:
            whole = self._wholes.setdefault(base, Tensor(self, base.value, base.op))
            whole.binding = base
            return Returned(self._output(tensor) if view.type.steps else None, Returned(self._output(whole)), view)
        return Returned(self._output(tensor))

    def _output(self, tensor: Tensor, layout: Layout | None = None, placed: bool = True) -> int:
        if tensor not in self._outputs:
            base, view = tensor.binding.place
            kind = view.type if base is tensor.binding else base_type(tensor.value.spec)
            if layout is None:
                layout = None if self.has_open_cuts(tensor) else self.natural_layout(tensor)
                placed = tensor.value in self.placed
            self._outputs[tensor] = len(self._results)
            self._results.append(Result(kind, layout, placed))
        return self._outputs[tensor]

    def written(self) -> list[tuple[int, int]]:
        found = []
        for number, (tensor, form, first) in enumerate(zip(self.bases, self.forms, self._first_values)):
            if not tensor.binding.writes:
                continue
            if form.kind != ARRAY:
                what = "a NumPy array. Pass bx.asarray of it" if form.kind == FOREIGN else "read-only. Pass a .copy()"
                raise GraphError(
                    f"the jitted function writes to {self.names[number]}, which is {what}, or return the new value.",
                    None if tensor.value is first else self.maker(tensor.value).source,
                )
            found.append((number, self._output(tensor, form.layout or self.session.everywhere, form.placed)))
        return found

    def finished(self, function: Callable[..., Any], source: str) -> tuple[Signature, list[Result]]:
        outputs = [(tensor.value, tensor.op) for tensor in self._outputs]
        inlined = Inlined(getattr(function, "__name__", "a function"), self.nodes, self._first_values, outputs)
        signature = Signature(inlined, [TAPE, *(form.type for form in self.forms)], (), source, None, 0)
        signature.results, signature.names = [result.type for result in self._results], self.names
        return signature, self._results
