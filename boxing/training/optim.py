"""Optimisers, which record their update in the graph. ZeRO is only a choice of layouts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, DTypeError, GraphError, ShapeError
from boxing.gc_pause import collector_paused
from boxing.graph import Graph
from boxing.ir import Value
from boxing.ir.spec import accumulator, is_inexact
from boxing.ir.structure import Input, To, Variable
from boxing.layouts import AutoLayout, Layout, Mesh
from boxing.ops.gradients import can_reshard, squared_norm, stepped
from boxing.recording import Tape, Tensor
from boxing.training.sharding import as_early_as_possible, pin, scattered, scattered_variable

__all__ = ["SGD", "AdamW"]

_USAGE = "an optimiser takes the graph and two lists. Write opt.step(g, weights, bx.grad(loss, weights))."

State = Callable[[str], Tensor]
"""Declares a variable of a weight's shape, which starts at zero."""
Update = Callable[[Tensor, Tensor, float, State], Tensor]
"""The new weight, from the weight, its gradient, its decay and its state."""


class _Weight(NamedTuple):
    name: str
    variable: Tensor
    gradient: Tensor
    """In `summands`, where there is such a layout."""
    summands: Layout | None
    """The gradient as a pending average over the data-parallel axes."""
    updated_in: Layout
    """The layout of the state, and so the share of the update that each rank does."""


@dataclass(frozen=True)
class _Optimizer:
    lr: float | Tensor | Callable[[Tensor], Any] = 1e-3
    _: KW_ONLY
    weight_decay: float | Callable[[str], float] = 0.0
    clip_norm: float | None = None
    zero: int = 0
    axes: str | Sequence[str] | None = None
    accumulating: bool = False
    name: str = "optim"

    def __post_init__(self) -> None:
        if not (isinstance(self.lr, Tensor) or callable(self.lr)):
            _check_range("lr", self.lr)
        if not callable(self.weight_decay):
            _check_range("weight_decay", self.weight_decay)
        if self.clip_norm is not None:
            _check_range("clip_norm", self.clip_norm)
        if self.clip_norm == 0:
            raise ArgumentError("clip_norm=0 would scale every gradient to zero. For no clipping, leave it out.")
        if self.zero not in (0, 1, 2, 3):
            raise ArgumentError(f"zero is {self.zero!r}. Give a stage: 0, 1, 2 or 3.")
        if self.zero and not self.axes:
            raise ArgumentError(f'zero={self.zero} splits along the data-parallel mesh axes. Name them: axes="dp".')

    def weight(self, graph: Graph, name: str, shape: Any, dtype: Any, layout: Layout, init: Any = None) -> Tensor:
        """As `graph.variable`, but at stage 3 the weight is stored split, and gathered to `layout` for use."""
        axes = self._axes(layout.mesh, ()) if self.zero == 3 and isinstance(layout, Layout) else ()
        return scattered_variable(graph, name, shape, dtype, layout, init, axes)

    def accumulate(self, graph: Graph, weights: Iterable[Tensor], gradients: Iterable[Tensor]) -> None:
        """Record adding one micro-batch's gradients to those that the next `step` will average."""
        if not self.accumulating:
            raise GraphError("this optimiser's step doesn't read accumulated gradients. Pass it accumulating=True.")
        with as_early_as_possible(_tape_of(graph)):
            prepared = self._prepared(graph, weights, gradients)
            for weight in prepared:
                graph.assign(*self._accumulated(graph, weight))
        count = self._counter(graph, "micro_batches", prepared)
        graph.assign(count, count + 1)

    @collector_paused()
    def step(self, graph: Graph, weights: Iterable[Tensor], gradients: Iterable[Tensor]) -> Tensor:
        """Record one update of the weights, and return the gradients' global norm before clipping."""
        with as_early_as_possible(_tape_of(graph)):
            prepared = self._prepared(graph, weights, gradients)
            reduced = self._reduced(graph, prepared)
        norm: Any = np.sqrt(_total([squared_norm(gradient) for gradient in reduced]))
        if self.clip_norm is not None:
            scale = np.minimum(self.clip_norm / (norm + 1e-6), 1)
            reduced = [gradient * scale.astype(gradient.dtype) for gradient in reduced]
        done = self._counter(graph, "step", prepared)
        update = self._updater(graph, self._rate(graph, done), graph.assign(done, done + 1))
        for weight, gradient in zip(prepared, reduced):
            decay = self.weight_decay(weight.name) if callable(self.weight_decay) else self.weight_decay
            _check_range(f'the weight_decay of "{weight.name}"', decay)
            old = weight.variable.astype(gradient.dtype)
            new = update(old, gradient, float(decay), self._state(graph, weight, weight.updated_in))
            graph.assign(weight.variable, pin(new.astype(weight.variable.dtype), weight.updated_in))
        return norm  # type: ignore[no-any-return]

    def _updater(self, graph: Graph, rate: Tensor, step: Tensor) -> Update:
        """`rate` is a float64 scalar, and `step` counts from 1."""
        raise NotImplementedError

    def _axes(self, mesh: Mesh, inputs: Iterable[Layout]) -> tuple[int, ...]:
        """The data-parallel axes: those that were named, or else those that split an input."""
        splitting = (axis for layout in inputs if layout.mesh == mesh for axis in layout.split_axes)
        return tuple(sorted(set(mesh.axes(self.axes) if self.axes else splitting)))

    def _prepared(self, graph: Graph, weights: Iterable[Tensor], gradients: Iterable[Tensor]) -> list[_Weight]:
        if isinstance(weights, Tensor) or isinstance(gradients, Tensor):
            raise GraphError(_USAGE)
        variables, gradients = _variables_behind(graph, weights), list(gradients)
        if len(variables) != len(gradients) or not variables:
            raise ArgumentError(
                f"there are {len(variables)} weights and {len(gradients)} gradients. Give one gradient for each "
                "weight, and at least one."
            )
        inputs = {node.op.layout for node in graph.program if type(node.op) is Input}
        return [self._prepare(v, graph.tape.tensor(gradient), inputs) for v, gradient in zip(variables, gradients)]

    def _prepare(self, variable: Tensor, gradient: Tensor, inputs: set[Layout]) -> _Weight:
        assert isinstance(variable.op, Variable)
        name, shape = variable.op.key, variable.shape
        if not is_inexact(variable.dtype) or variable.dtype.kind == "c":
            raise DTypeError(f'the weight "{name}" is {variable.dtype}. Optimise only real floats.')
        if gradient.shape != shape:
            raise ShapeError(
                f'the weight "{name}" is {shape}, but its gradient is {gradient.shape}. Check their order.'
            )
        if isinstance(variable.op.layout, AutoLayout) and can_reshard(gradient):
            # The compiler chooses where the state lies too, and so the ZeRO stage.
            return _Weight(name, variable, gradient.astype(accumulator(variable.dtype)), None, variable.op.layout)
        stored = variable.op.layout.fit(shape).without_partial()
        if not can_reshard(gradient):
            return _Weight(name, variable, gradient, None, stored)
        axes = self._axes(stored.mesh, inputs)
        updated_in = scattered(stored, shape, axes) if self.zero else stored
        if self.zero == 3 and updated_in != stored:
            raise GraphError(
                f'zero=3 needs split weights, but "{name}" is {stored}. Declare it with the optimiser\'s weight method.'
            )
        gradient = gradient.astype(accumulator(variable.dtype))
        written = gradient.layout
        pending = written.partial if written and written.mesh == stored.mesh else ()
        averaged = tuple(axis for axis, kind in pending if axis in axes and kind in ("sum", "avg"))
        if not averaged:
            return _Weight(name, variable, gradient, None, updated_in)
        # Gradients of whole tensors are plain sums. As an average, the reduction obeys `reduce_avg`.
        summands = Layout(stored.mesh, stored.unsplit(averaged).splits, [(axis, "avg") for axis in averaged])
        return _Weight(name, variable, pin(gradient, summands), summands, updated_in)

    def _reduced(self, graph: Graph, weights: list[_Weight]) -> list[Tensor]:
        """The gradients, averaged over ranks and micro-batches, where each rank needs them for its update."""
        if not self.accumulating:
            return [pin(weight.gradient, weight.updated_in) for weight in weights]
        earlier = self._counter(graph, "micro_batches", weights)
        graph.assign(earlier, 0)
        means = []
        for weight in weights:
            held, total = self._accumulated(graph, weight)
            graph.assign(held, 0)
            means.append(pin(total, weight.updated_in) / (earlier + 1).astype(total.dtype))
        return means

    def _accumulated(self, graph: Graph, weight: _Weight) -> tuple[Tensor, Tensor]:
        """Below stage 2 each rank keeps its own summand, so that a micro-batch sends nothing."""
        layout = weight.summands if weight.summands and self.zero < 2 else weight.updated_in
        held = self._state(graph, weight, layout)("gradient")
        return held, pin(held + pin(weight.gradient, layout), layout)

    def _state(self, graph: Graph, weight: _Weight, layout: Layout) -> State:
        shape, dtype = weight.gradient.shape, weight.gradient.dtype
        return lambda kind: graph.variable(f"{self.name}.{kind}.{weight.name}", shape, dtype, layout, init=0)

    def _counter(self, graph: Graph, kind: str, weights: list[_Weight]) -> Tensor:
        return graph.variable(f"{self.name}.{kind}", (), "int64", Layout(weights[0].updated_in.mesh), init=0)

    def _rate(self, graph: Graph, done: Tensor) -> Tensor:
        if isinstance(self.lr, Tensor) or callable(self.lr):
            rate = graph.tape.tensor(self.lr if isinstance(self.lr, Tensor) else self.lr(done))
            if rate.shape:
                raise ShapeError(f"the learning rate is {rate.shape}. Give a scalar.")
            return rate.astype("float64")
        assert isinstance(done.op, Variable)
        return graph.variable(f"{self.name}.lr", (), "float64", done.op.layout, init=self.lr)


@dataclass(frozen=True, kw_only=True)
class SGD(_Optimizer):
    """Gradient descent, with momentum and weight decay as in `torch.optim.SGD`.

    `lr` is a number, which becomes the variable "optim.lr", a 0-d tensor, or a function of the number of steps done.
    `weight_decay` may be a function of the weight's name. `clip_norm` caps the gradients' global norm. `zero` is the
    ZeRO stage, along the data-parallel mesh `axes`. `accumulating` makes `step` include what `accumulate` gathered.
    """

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_range("momentum", self.momentum, below=1)
        if self.nesterov and not self.momentum:
            raise ArgumentError("nesterov=True needs momentum. Give one, such as momentum=0.9.")

    def _updater(self, graph: Graph, rate: Tensor, step: Tensor) -> Update:
        momentum, nesterov = float(self.momentum), self.nesterov

        def update(weight: Tensor, gradient: Tensor, decay: float, state: State) -> Tensor:
            def sgd(gradient: Any, weight: Any, *rest: Any) -> list[Any]:
                *velocity, size = rest
                if decay:
                    gradient = gradient + decay * weight
                if momentum:
                    velocity = [momentum * velocity[0] + gradient]
                    gradient = gradient + momentum * velocity[0] if nesterov else velocity[0]
                return [weight - size * gradient, *velocity]

            held, size = [state("momentum")] if momentum else [], rate.astype(weight.dtype)
            new, *velocity = stepped(gradient, sgd, [weight, *held], size)
            for variable, value in zip(held, velocity):
                graph.assign(variable, value)
            return new

        return update


@dataclass(frozen=True, kw_only=True)
class AdamW(_Optimizer):
    """Adam with decoupled weight decay, as in `torch.optim.AdamW`. The other arguments are those of `SGD`."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float | Callable[[str], float] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ArgumentError(f"betas is {self.betas!r}. Give two numbers, such as (0.9, 0.999).")
        for beta in self.betas:
            _check_range("a beta", beta, below=1)
        _check_range("eps", self.eps)

    def _updater(self, graph: Graph, rate: Tensor, step: Tensor) -> Update:
        first, second = map(float, self.betas)
        # Both bias corrections go into scalars, which saves two operations on every element.
        correction: Any = np.sqrt(1 - second**step)
        stride, floor = rate * correction / (1 - first**step), self.eps * correction
        scalars: dict[object, list[Tensor]] = {}

        def update(weight: Tensor, gradient: Tensor, decay: float, state: State) -> Tensor:
            if (key := (weight.dtype, decay)) not in scalars:
                scalars[key] = [each.astype(weight.dtype) for each in (stride, floor, 1 - rate * decay)]

            def adamw(gradient: Any, weight: Any, m: Any, v: Any, size: Any, eps: Any, kept: Any) -> list[Any]:
                m = first * m + (1 - first) * gradient
                v = second * v + (1 - second) * (gradient * gradient)
                return [(kept * weight if decay else weight) - size * (m / (eps + np.sqrt(v))), m, v]

            held = [state("m"), state("v")]
            new, *moments = stepped(gradient, adamw, [weight, *held], *scalars[key])
            for variable, value in zip(held, moments):
                graph.assign(variable, value)
            return new

        return update


def _tape_of(graph: Graph) -> Tape:
    if not isinstance(graph, Graph):
        raise GraphError(_USAGE)
    return graph.tape


def _variables_behind(graph: Graph, weights: Iterable[Tensor]) -> list[Tensor]:
    """Each weight's variable: the weight itself, or what it is a boxing of."""
    tape = graph.tape
    behind: dict[Value, Tensor] = {}
    for node in tape.nodes:
        if isinstance(node.op, Variable):
            behind[node.results[0]] = Tensor(tape, node.results[0], node.op)
        elif isinstance(node.op, To) and node.args[0] in behind:
            behind[node.results[0]] = behind[node.args[0]]
    variables: dict[Tensor, None] = {}
    for weight in weights:
        variable = behind.get(tape.tensor(weight).value) if isinstance(weight, Tensor) else None
        if variable is None:
            raise GraphError(f"{weight!r} is not a variable, so it can't be updated. Pass a list of variables.")
        if variable in variables:
            raise GraphError(f'the weight "{variable.value.label}" is listed twice. List a tied weight once.')
        variables[variable] = None
    return list(variables)


def _total(scalars: list[Any]) -> Any:
    """Add up scalars. Those with one layout are added first, so that each group needs one reduction."""
    groups: dict[Layout | None, Any] = {}
    for scalar in scalars:
        layout = scalar.layout
        groups[layout] = groups[layout] + scalar if layout in groups else scalar
    first, *rest = groups.values()
    return sum(rest, first)


def _check_range(what: str, value: Any, below: float = math.inf) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        bound = "" if below == math.inf else f" and less than {below}"
        raise ArgumentError(f"{what} is {value!r}. Give a number, 0 or more{bound}.")
