"""Model code names its dims, and a strategy says which mesh axes split which names."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from boxing.errors import ArgumentError, DTypeError, GraphError, LayoutError, ShapeError, UnknownNameError
from boxing.graph import Graph
from boxing.ir import Shape
from boxing.ir.spec import as_shape
from boxing.ir.structure import To
from boxing.layouts import DimSplit, Layout, Mesh, even_pieces
from boxing.layouts.volumes import are_disjoint
from boxing.recording import Tape, Tensor, apply
from boxing.training.sharding import scattered_variable

Axes = str | tuple[str, ...]
Rules = Sequence[tuple[str, Axes]]

DIM_NAMES = ("batch", "seq", "embed", "heads", "mlp", "vocab")


class _Preset(NamedTuple):
    needs: tuple[str, ...]
    rules: tuple[tuple[str, str], ...]
    scatters_weights: bool = False


_BATCH = ("batch", "data")
_WIDE = ("mlp", "model"), ("vocab", "model")
_PRESETS = {
    "none": _Preset((), ()),
    "auto": _Preset((), ()),
    "batch": _Preset(("data",), (_BATCH,)),
    "fsdp": _Preset(("data",), (_BATCH,), scatters_weights=True),
    "tensor": _Preset(("model",), (_BATCH, *_WIDE, ("heads", "model"))),
    "2d": _Preset(
        ("data", "model"),
        (_BATCH, *_WIDE, ("heads", "data"), ("heads", "model"), ("embed", "model"), ("embed", "data")),
    ),
}

_GOVERNED: WeakKeyDictionary[Tape, dict[Mesh, Strategy]] = WeakKeyDictionary()
"""A graph's first strategy, and then those of a pipeline's other stages."""


@dataclass(frozen=True)
class Annotation(To):
    """A pinned boxing that holds for the tensor's gradient too."""

    def gradient(self, grad: Any, result: Any, arg: Any) -> Sequence[Any]:
        return [apply(self, grad)]


class Strategy:
    """A way to lay a model out on a mesh: "none", "batch", "fsdp", "tensor", "2d", "auto", or rules of your own.

    Rules are pairs of a dim name and mesh axes. They are tried in order, and one applies if its dim is still
    whole and its axes are still free. `names` adds dim names to the standard ones. `blocks={"heads": 3}` cuts
    the dims of that name only between 3 equal blocks. `data` and `model` name the mesh axes of the presets.
    """

    def __init__(
        self,
        rules: str | Rules | Mapping[str, Axes],
        mesh: Mesh,
        *,
        names: Iterable[str] = (),
        blocks: Mapping[str, int] | None = None,
        data: str = "data",
        model: str = "model",
    ) -> None:
        if not isinstance(mesh, Mesh):
            raise DTypeError(f"a strategy needs a mesh, not {mesh!r}. Pass one, such as bx.Mesh(data=2, model=2).")
        self.mesh = mesh
        self._names = (*DIM_NAMES, *([names] if isinstance(names, str) else names))
        self._weight_axes: tuple[int, ...] = ()
        self._is_auto = isinstance(rules, str) and rules == "auto"
        if isinstance(rules, str):
            rules = self._preset(rules, {"data": data, "model": model})
        pairs = list(rules.items() if isinstance(rules, Mapping) else rules) if isinstance(rules, Iterable) else [rules]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ArgumentError(f'the rules are {rules!r}. Give pairs, as in [("batch", "data"), ("mlp", "model")].')
        self._rules = [(self._known(name), self._splitting(axes)) for name, axes in pairs]
        self._batch_axes = {axis for name, axes in self._rules if name == "batch" for axis in axes}
        self._blocks = {self._known(name): count for name, count in (blocks or {}).items()}
        if not all(isinstance(count, int) and count > 0 for count in self._blocks.values()):
            raise ArgumentError(f"blocks is {blocks!r}. Give each name a whole number of blocks, 1 or more.")

    def _preset(self, name: str, axis_of: dict[str, str]) -> Rules:
        preset = _PRESETS[_one_of(name, _PRESETS, "strategy")]
        missing = [axis_of[role] for role in preset.needs if axis_of[role] not in self.mesh.names]
        strange = [axis for axis in self.mesh.names if axis not in axis_of.values() and not self._is_auto]
        if missing or strange:
            fault = f"has no axis {missing[0]!r}" if missing else f"has an axis {strange[0]!r}, which it doesn't know"
            raise LayoutError(
                f'the strategy "{name}" uses the mesh axes {" and ".join(axis_of.values())}, but {self.mesh!r} '
                f'{fault}. Rename the axis, or say which is which, as in data="dp", model="tp".'
            )
        if preset.scatters_weights:
            self._weight_axes = self.mesh.axes(axis_of["data"])
        return [(dim, axis_of[role]) for dim, role in preset.rules if axis_of[role] in self.mesh.names]

    def _known(self, name: str) -> str:
        return _one_of(name, self._names, "dim", " Declare others with names= of bx.Strategy.")

    def _splitting(self, names: Axes) -> tuple[int, ...]:
        axes = self.mesh.axes(names)
        if len(set(axes)) < len(axes):
            raise LayoutError(f"a rule has the mesh axes {names}. Name each axis once.")
        return tuple(axis for axis in axes if self.mesh.shape[axis] > 1)

    def graph(self) -> Graph:
        """A new graph, in which `bx.annotate` follows this strategy."""
        graph = Graph()
        _GOVERNED[graph.tape] = {self.mesh: self}
        return graph

    def layout(self, shape: Any, *names: str | None) -> Layout:
        """The layout of a tensor whose dims have these names. None names a dim that is never split."""
        shape = as_shape(shape)
        dims = [None if name is None else self._known(name) for name in _one_for_each_dim(names, shape)]
        if self._is_auto and shape:
            return self.mesh.auto()
        splits: dict[int, DimSplit] = {}
        for name, axes in self._rules:
            dim = next((d for d, each in enumerate(dims) if each == name and d not in splits), None)
            if dim is not None and axes and all(set(axes).isdisjoint(split.axes) for split in splits.values()):
                splits[dim] = self._split(dim, name, axes, shape[dim])
        return Layout(self.mesh, splits.values()).fit(shape)

    def _split(self, dim: int, name: str, axes: tuple[int, ...], length: int) -> DimSplit:
        count = self._blocks.get(name)
        # Along the batch's axes a weight is only stored, so there an even split serves better.
        if count is None or (name != "batch" and self._batch_axes.issuperset(axes)):
            return DimSplit(dim, axes)
        size, left = divmod(length, count)
        if left:
            raise ShapeError(
                f'the dim "{name}" has length {length}, which is not {count} equal blocks. Change blocks=.'
            )
        return DimSplit(dim, axes, tuple((a * size, b * size) for a, b in even_pieces(count, self.mesh.sizes(axes))))

    def weight(
        self, graph: Graph, name: str, shape: Any, dtype: Any, names: Sequence[str | None], init: Any = None
    ) -> Tensor:
        """Declare a variable whose dims have these names. Under "fsdp" it is stored split, and gathered for use.

        The graph may come from a strategy on other ranks, which makes this one's mesh another stage of it.
        """
        stages = _GOVERNED.get(graph.tape, {})
        if stages and all(are_disjoint(mesh, self.mesh) for mesh in stages):
            stages[self.mesh] = self
        if stages.get(self.mesh) is not self:
            raise GraphError("this graph doesn't follow this strategy. Make it with strategy.graph().")
        layout = self.layout(shape, *([names] if isinstance(names, str) else names))
        return scattered_variable(graph, name, shape, dtype, layout, init, self._weight_axes)


def annotate(tensor: Any, *names: str | None) -> Any:
    """Name a tensor's dims, so that it and its gradient lie as the graph's strategy says.

    It does nothing where the strategy splits none of these dims, or where there is no strategy.
    """
    if not isinstance(tensor, Tensor):
        return tensor
    if not (stages := _GOVERNED.get(tensor.tape)):
        _one_for_each_dim(names, tensor.shape)
        return tensor.copy()
    strategy = next(iter(stages.values()))
    if len(stages) > 1 and (written := tensor.layout):
        strategy = stages.get(written.mesh, strategy)
    layout = strategy.layout(tensor.shape, *names)
    return apply(Annotation(layout, pinned=True, asker="annotate"), tensor) if layout.splits else tensor.copy()


def _one_for_each_dim(names: Sequence[str | None], shape: Shape) -> Sequence[str | None]:
    if len(names) != len(shape) or not all(name is None or isinstance(name, str) for name in names):
        raise ShapeError(
            f"the tensor is {shape}, but its dims are named {tuple(names)}. Give one name, or None, for each dim."
        )
    return names


def _one_of(name: str, known: Iterable[str], what: str, remedy: str = "") -> str:
    known = list(known)
    if name not in known:
        hint = "".join(f"Did you mean {close!r}? " for close in difflib.get_close_matches(str(name), known, 1))
        raise UnknownNameError(f"there is no {what} named {name!r}. {hint}Choose from {', '.join(known)}.{remedy}")
    return name
