"""The graph that users build: its inputs, variables and outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import DTypeError, GraphError, LayoutError, ShapeError
from boxing.ir import Literal, Program, Spec, Value
from boxing.ir.spec import as_dtype, as_shape, fitted
from boxing.ir.structure import Assign, Input, Output, Variable
from boxing.layouts import Layout
from boxing.ops.creation import Constructors
from boxing.recording import Tape, Tensor
from boxing.sparse.blocks import RowBlocks
from boxing.sparse.csr import CSR
from boxing.sparse.formats import Rows
from boxing.sparse.inputs import Jagged, loops
from boxing.sparse.matrix import SparseMatrix
from boxing.sparse.values import is_sparse


class Graph(Constructors):
    """Records NumPy-style code over whole tensors, for `bx.compile`."""

    def __init__(self) -> None:
        # `tape`, `inits` and `program` are for the compiler, and are not in the manual.
        self.tape = Tape()
        self.inits: dict[str, Literal | Value] = {}
        """The first value of each variable that was given one."""
        self._taken: set[tuple[str, str]] = set()

    @property
    def program(self) -> Program:
        """What has been recorded so far."""
        return tuple(self.tape.nodes)

    def input(self, name: str, shape: Any, dtype: Any, layout: Layout, donate: bool = False) -> Tensor:
        """A tensor that each run is given. A run may overwrite it only if it is donated."""
        spec = Spec(as_shape(shape), as_dtype(dtype))
        fitted(layout, spec, f'input "{name}"', may_be_auto=True)
        self._claim("input or variable", name)
        return self.tape.record(Input(name, spec, layout, bool(donate)))[0]

    def constant(self, value: Any, dtype: Any = None, layout: Layout | None = None) -> Any:
        """A copy of an array or a scalar, or of a scipy sparse matrix that `layout` splits by rows."""
        if not is_sparse(value):
            return super().constant(value, dtype, layout)
        if layout is None:
            raise LayoutError("a constant sparse matrix needs a layout. Pass layout=mesh.layout(S(0)).")
        return SparseMatrix(RowBlocks(value, layout, dtype), self.tape.tensor)

    def jagged_input(self, name: str, shape: Any, dtype: Any, layout: Layout, capacity: int) -> Jagged:
        """`shape` bags of ids or of weights, split by batch. One rank's bags may hold `capacity` values in all."""
        rows = Rows.declared(name, shape, 1, dtype, layout, capacity)
        self._claim("input or variable", name)
        return Jagged(self.tape, rows)

    def csr_input(self, name: str, shape: Any, dtype: Any, layout: Layout, capacity: int) -> CSR:
        """A scipy sparse matrix, split by rows. One rank's rows may hold `capacity` stored values."""
        loops("g.csr_input")
        rows = Rows.declared(name, shape, 2, dtype, layout, capacity)
        self._claim("input or variable", name)
        return CSR(self.tape, rows)

    def variable(self, name: str, shape: Any, dtype: Any, layout: Layout, init: Any = None) -> Tensor:
        """State that stays in place between runs. `init` is a scalar, an array or a lazy tensor."""
        spec = Spec(as_shape(shape), as_dtype(dtype))
        what = f'variable "{name}"'
        fitted(layout, spec, what, may_be_auto=True)
        initial: Literal | Value | None = None
        if isinstance(init, Tensor):
            initial = self._conformed(init, spec, f"the init of {what}").value
        elif init is not None:
            _check_fits(np.shape(init) or spec.shape, _dtype_beside(init, spec), spec, f"the init of {what}")
            initial = Literal(init, spec.dtype)
        self._claim("input or variable", name)
        if initial is not None:
            self.inits[name] = initial
        (variable,) = self.tape.record(Variable(name, spec, layout))
        variable.binding.fixed = f"{what} can't be changed in place. Write g.assign(v, v.at[index].set(x))."
        return variable

    def assign(self, variable: Tensor, new: Any) -> Tensor:
        """Set a variable for the next run, and return the new tensor. `variable` stays the old value."""
        op = self.tape.tensor(variable).op if isinstance(variable, Tensor) else None
        if not isinstance(op, Variable):
            raise GraphError("only a variable can be assigned. Pass the tensor that g.variable returned.")
        if ("assignment", op.key) in self._taken:
            raise GraphError(
                f'variable "{op.key}" is assigned twice. Work on from the tensor that you have, and assign the '
                "last value once."
            )
        tensor = self._conformed(new, op.spec, f'the new value of variable "{op.key}"')
        self._claim("assignment", op.key)
        self.tape.record(Assign(op.key, op.layout), [tensor])
        return tensor.copy()

    def output(self, name: str, tensor: Any, layout: Layout | None = None) -> None:
        """A result of each run. With no layout, the compiler keeps the cheapest one that has no P."""
        tensor = self.tape.tensor(tensor)
        if layout is not None:
            fitted(layout, tensor.value.spec, f'output "{name}"', may_be_auto=True)
        self._claim("output", name)
        self.tape.record(Output(name, layout), [tensor])

    def _claim(self, kind: str, name: str) -> None:
        if not isinstance(name, str) or not name or name[0] == " ":
            raise GraphError(f"{name!r} can't name an {kind}. Give a string that doesn't start with a space.")
        if (kind, name) in self._taken:
            raise GraphError(f'the graph already has an {kind} named "{name}". Choose another name.')
        self._taken.add((kind, name))

    def _conformed(self, value: Any, spec: Spec, what: str) -> Tensor:
        """As `variable[...] = value` would store it, but spreading only scalars and keeping the kind of number."""
        _check_fits(np.shape(value) or spec.shape, _dtype_beside(value, spec), spec, what)
        tensor = self.tape.tensor(value, spec.dtype)
        if tensor.dtype != spec.dtype:
            tensor = tensor.astype(spec.dtype)
        return tensor if tensor.shape == spec.shape else np.broadcast_to(tensor, spec.shape)  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"Graph({len(self.tape.nodes)} nodes)"


def _dtype_beside(value: Any, spec: Spec) -> np.dtype[Any]:
    if isinstance(value, Tensor):
        return value.dtype
    is_python_scalar = type(value) in (bool, int, float, complex)
    return np.result_type(spec.dtype, value) if is_python_scalar else as_dtype(np.asarray(value).dtype)


def _check_fits(shape: tuple[int, ...], dtype: np.dtype[Any], spec: Spec, what: str) -> None:
    if shape != spec.shape:
        raise ShapeError(f"{what} is {shape}, but the variable is {spec.shape}. Make the shapes equal.")
    if not np.can_cast(dtype, spec.dtype, "same_kind") and not (dtype.kind in "iu" and spec.dtype.kind in "iu"):
        raise DTypeError(f"{what} is {dtype}, but the variable is {spec.dtype}. Convert it with .astype.")
