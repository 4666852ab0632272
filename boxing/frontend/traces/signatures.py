"""All about a NumPy call but its data. It is worked out once for each place in the code, and replayed on tensors.

A call's arguments are spelt as tokens, which are hashable and say what the call's entry holds for each:

- a `ViewType` takes an input, and a parameter for each of its starts;
- `float`, `int` and `complex` take a parameter, as does `POSITION`, an integer in a subscript;
- a tuple is one of the forms below, by its first item.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import blaming, short_line
from boxing.ir import Literal, Spec
from boxing.ir.structure import Input
from boxing.layouts import Layout, Mesh
from boxing.recording import Tape, Tensor
from boxing.recording.dispatch import converted
from boxing.recording.trees import map_leaves
from boxing.recording.view_steps import Strided
from boxing.recording.views import View, ViewType, base_type
from boxing.recording.writes import Write

STATIC = "static"
"""(STATIC, type, value)"""
NUMBER = "number"
"""(NUMBER, type, repr), which tells -0.0 from 0.0 and finds nan."""
FROZEN = "frozen"
"""(FROZEN, Literal, whether it was a NumPy scalar)"""
INDICES = "indices"
"""(INDICES, ViewType) takes an input, and a parameter that stands for its contents."""
SPREAD = "spread"
"""(SPREAD, token, shape), for a NumPy array that is a broadcast view."""
NESTED = "nested"
"""(NESTED, type, *tokens), for a tuple, a list or a slice."""
POSITION = "position"
TAPE = "tape"
"""In the place of a constructor's first argument."""


class Slot(NamedTuple):
    """One of a call's parameters. It is part of the plan until it has had more than `patience` values."""

    kind: Any
    """The type of Python number, or `POSITION`, or `INDICES`."""
    patience: int
    input: int = -1
    """Which of the inputs holds the indices."""


_ANYWHERE = Mesh(x=1).layout()
_START = Slot(POSITION, 2)
SHIFT = Slot(POSITION, 3)
"""The start of a slice that covers much of its array, as in a stencil. Only a fixed one can be served by halos."""
_NUMBERS = {float: Slot(float, 1), int: Slot(int, 1), complex: Slot(complex, 0), POSITION: _START}


def boxed(tensor: Tensor, layout: Layout) -> Tensor:
    """`Array.to`, as a function to record."""
    return tensor.to(layout)


class Signature:
    def __init__(
        self, function: Any, tokens: Sequence[Any], keywords: Sequence[str], source: str, code: CodeType | None, at: int
    ) -> None:
        """The last tokens are those of the `keywords`. The call is made `at` a place in `code`."""
        self.function, self.tokens, self.keywords, self.source, self.code = function, tokens, keywords, source, code
        self.is_write = type(function) is Write
        self.name = getattr(function.in_place if self.is_write else function, "__name__", "a call").strip("_")
        self.inputs: list[ViewType] = []
        self.slots: list[Slot] = []
        self.layouts: list[Layout] = []
        """Those that the user named in the call."""
        self._survey(tokens)
        self.shifts = [place for place, slot in enumerate(self.slots) if slot is SHIFT]
        self.integers = [place for place, slot in enumerate(self.slots) if slot.kind is int]
        limits = [np.iinfo(kind.dtype) for kind in self.inputs if kind.dtype.kind in "iu"]
        self.range = range(max([-(2**53), *(i.min for i in limits)]), min([2**53, *(i.max for i in limits)]) + 1)
        """The Python integers for which the call means the same."""
        text = f"{short_line(source)} {stable_text(function)} {stable_text(tuple(tokens))} {keywords}"
        self.token = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest())
        """Stands for the signature, and is the same on every rank."""
        self.site = short_line(source), at, self.name
        views = [kind.base for kind in self.inputs if kind.steps]
        self.viewed = (self.site, *views) if views else None
        """Its place, and the arrays that it takes views of."""
        self.extent = sys.maxsize
        """The most elements in an operand or a result."""
        self.results: list[ViewType] = []
        self.names: Sequence[str] = ()
        """For the plan's inputs, if they have any."""
        self.returned: Any = None
        """What the call returns, with `Result` for each tensor."""
        self.views: dict[tuple[Any, ...], list[View] | None] = {}
        """For a function that may give views, what it gives for some starts."""

    def _survey(self, tokens: Sequence[Any]) -> None:
        for token in tokens:
            if isinstance(token, ViewType):
                self.inputs.append(token)
                steps = [step for step in token.steps if isinstance(step, Strided)]
                # Every other row and column, as in a red-black sweep, spans as much as all of them.
                gaps = math.prod([min(abs(axis.step), 2) for step in steps for axis in step.walks if axis])
                wide = 4 * token.size * gaps >= token.base.size
                self.slots += [SHIFT if wide and axis else _START for step in steps for axis in step.walks]
            elif type(token) is not tuple:
                self.slots += [_NUMBERS[token]] if token != TAPE else []
            elif token[0] == INDICES:
                self.slots.append(Slot(INDICES, 1, len(self.inputs)))
                self.inputs.append(token[1])
            elif token[0] in (SPREAD, NESTED):
                self._survey(token[1:2] if token[0] == SPREAD else token[2:])
            elif token[0] == STATIC and isinstance(token[2], Layout):
                self.layouts.append(token[2])

    def infer(self, inputs: Sequence[Any], parameters: Sequence[Any]) -> None:
        """Find the results' types, or raise what the call raises. `inputs` has the NumPy array for any indices."""
        tape = Tape()
        given = {slot.input for slot in self.slots}
        bases = [
            inputs[place] if place in given else tape.record(Input(f"array{place}", kind.base, _ANYWHERE))[0]
            for place, kind in enumerate(self.inputs)
        ]
        with warnings.catch_warnings():
            # The replay gives them, once for a plan.
            warnings.simplefilter("ignore")
            returned = self._call(tape, bases, parameters, with_views=True)
        self.extent = max([kind.size for kind in self.inputs], default=0)
        if self.is_write:
            self.results = [base_of(self.inputs[0])]
            return

        def note(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            base, view = leaf.binding.place
            self.results.append(view.type if base is leaf.binding else base_type(leaf.value.spec))
            return Result(len(self.results) - 1)

        self.returned = map_leaves(note, returned)
        self.extent = max([self.extent, *[kind.size for kind in self.results]])

    def replay(self, tape: Tape, bases: Sequence[Any], parameters: Sequence[Any]) -> list[Tensor]:
        """Record the call on `tape`. A parameter may be a 0-d tensor. A write gives its target's whole base."""
        made: list[Any] = []
        with blaming(self.source):
            map_leaves(made.append, self._call(tape, bases, parameters, with_views=False))
        return [each for each in made if isinstance(each, Tensor)]

    def _call(self, tape: Tape, bases: Sequence[Any], parameters: Sequence[Any], with_views: bool) -> Any:
        decoder = _Decoder(tape, iter(bases), iter(parameters), with_views)
        values = list(map(decoder.decode, self.tokens))
        if self.is_write:
            target, new = self.inputs[0], self.function.pure(*values)
            return None if with_views else target.put(bases[0], tuple(parameters[: start_count(target)]), new)
        count = len(values) - len(self.keywords)
        args, kwargs = values[:count], dict(zip(self.keywords, values[count:]))
        if self.function is operator.getitem:
            args[0] = tape.tensor(args[0])
        if self.function is converted and isinstance(args[0], Tensor):
            return args[0].__record__(converted, tuple(args), kwargs)
        return self.function(*args, **kwargs)


class Result:
    def __init__(self, number: int) -> None:
        self.number = number


def base_of(kind: ViewType) -> ViewType:
    return base_type(kind.base) if kind.steps else kind


def start_count(kind: ViewType) -> int:
    return sum(len(step.source) for step in kind.steps if isinstance(step, Strided))


class _Decoder(NamedTuple):
    tape: Tape
    bases: Iterator[Any]
    parameters: Iterator[Any]
    with_views: bool
    """Whether tensors must know how they lie in memory, which decides how results do."""

    def decode(self, token: Any) -> Any:
        if isinstance(token, ViewType):
            base, starts = next(self.bases), tuple(itertools.islice(self.parameters, start_count(token)))
            if not self.with_views:
                return token.get(base, starts).__detach__()
            # Inference needs only the view's shape.
            (tensor,) = self.tape.record(Input("view", Spec(token.shape, token.dtype), _ANYWHERE))
            tensor.binding.lie_in(base.binding, View(token, starts))
            tensor.binding.permuted = 1
            return tensor
        if type(token) is not tuple:
            return self.tape if token == TAPE else next(self.parameters)
        form, first, *rest = token
        if form == STATIC:
            return rest[0]
        if form == NUMBER:
            return first(rest[0])
        if form == FROZEN:
            return first.array[()] if rest[0] else first.array
        if form == INDICES:
            next(self.parameters)
            return next(self.bases)
        if form == SPREAD:
            return np.broadcast_to(self.decode(first), rest[0])
        items = list(map(self.decode, rest))
        return slice(*items) if first is slice else first(items)


MAX_SERIALS = 4096
_PACKAGES = ("boxing", "numpy", "ml_dtypes", "builtins", "_operator")
_serials: dict[Any, int] = {}
_namesakes = Counter[str]()


def stable_text(item: Any) -> str:
    """The same on ranks that run the same code, and different for tokens that mean different things."""
    if isinstance(item, ViewType):
        return stable_text((item.base, item.strides, *item.steps))
    if isinstance(item, Write):
        return stable_text(item.in_place) + stable_text(getattr(item.pure, "func", item.pure))
    if isinstance(item, Spec):
        return f"{item.dtype}{item.shape}"
    if isinstance(item, tuple):
        return f"({','.join(map(stable_text, item))})"
    if isinstance(item, Literal):
        return item.exact_text
    if isinstance(item, Layout):
        return f"{item.mesh!r}{item.splits}{item.partial}"
    if item is None or item is Ellipsis or isinstance(item, int | float | str | bytes | range | np.dtype | Mesh):
        return repr(item)
    if isinstance(owner := getattr(item, "__self__", item), np.ufunc) and hasattr(np, owner.__name__):
        return f"{owner.__name__}.{item.__name__}"
    module, name = str(getattr(item, "__module__", "")), getattr(item, "__qualname__", "<")
    if module.partition(".")[0] in _PACKAGES and "<" not in name:
        return f"{module}.{name}"
    fields = re.sub(r" at 0x\w+", "", repr(item)) if is_dataclass(item) else ""
    if module.startswith("boxing.recording"):
        return fields
    # A user's function or op is known by its name, and by when it was first used among those of that name.
    name = getattr(item, "__qualname__", type(item).__qualname__)
    if (serial := _serials.get(item)) is None:
        if len(_serials) >= MAX_SERIALS:
            _serials.clear()
        serial = _serials[item] = _namesakes[name] = _namesakes[name] + 1
    return f"{name}{fields}#{serial}"
