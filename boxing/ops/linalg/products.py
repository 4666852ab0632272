"""matmul, dot, tensordot, outer and einsum, as sequences of contractions."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import opt_einsum
from opt_einsum.parser import parse_einsum_input

from boxing.errors import ArgumentError, ShapeError
from boxing.ir import DType
from boxing.ir.spec import BFLOAT16, FLOAT32, accumulator, as_dtype, is_half
from boxing.ops.arguments import normalize_axes
from boxing.ops.linalg.contraction import Term, contract
from boxing.ops.reductions.reduce import refuse_out
from boxing.ops.shape.views import moveaxis
from boxing.recording import Tensor, implements, tape_of

Labels = Sequence[Hashable]


def _tensors(*operands: Any) -> list[Tensor]:
    return list(map(tape_of(operands).tensor, operands))


def _lengths(name: str, terms: Sequence[Term], stretchy: Labels) -> dict[Hashable, int]:
    """Each label's length. A dim of length 1 broadcasts only if its label is `stretchy`."""
    lengths: dict[Hashable, int] = {}
    for tensor, labels in terms:
        for label, length in zip(labels, tensor.shape):
            known = lengths.setdefault(label, length)
            if known != length and not (label in stretchy and 1 in (known, length)):
                shapes = " and ".join(str(term.tensor.shape) for term in terms)
                raise ShapeError(
                    f"{name} of {shapes} pairs a dim of length {known} with one of length {length}. "
                    "Make them equal, or check whether an operand needs a transpose."
                )
            lengths[label] = length if known == 1 else known
    return lengths


def _plain(term: Term, lengths: dict[Hashable, int]) -> Term:
    """Without dims that broadcast, and with the diagonal of dims that share a label."""
    tensor, labels = term.tensor, list(term.labels)
    stretched = tuple(dim for dim, label in enumerate(labels) if tensor.shape[dim] != lengths[label])
    if stretched:
        tensor, labels = tensor.squeeze(stretched), [label for dim, label in enumerate(labels) if dim not in stretched]
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [dim for dim, label in enumerate(labels) if label == repeated[0]][:2]
        tensor = tensor.diagonal(0, first, second)
        labels = [label for dim, label in enumerate(labels) if dim not in (first, second)] + repeated[:1]
    return Term(tensor, labels)


def _summed(term: Term, needed: Labels) -> Term:
    lone = tuple(dim for dim, label in enumerate(term.labels) if label not in needed)
    if not lone:
        return term
    return Term(term.tensor.sum(lone, term.tensor.dtype), [label for label in term.labels if label in needed])


def _order(terms: Sequence[Term], result: Labels) -> Sequence[Sequence[int]]:
    """Which terms to contract at each step, whose product then goes last."""
    if len(terms) <= 2:
        return [range(len(terms))]
    operands = [part for tensor, labels in terms for part in (tensor.shape, labels)]
    symbols = dict.fromkeys(label for labels in operands[1::2] for label in labels)
    spelling = {label: opt_einsum.get_symbol(index) for index, label in enumerate(symbols)}
    *inputs, output = ("".join(spelling[label] for label in labels) for labels in [*operands[1::2], result])
    return list(opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *operands[::2], shapes=True)[0])


def _common_dtype(terms: Sequence[Term]) -> DType:
    dtypes = [term.tensor.dtype for term in terms]
    try:
        return as_dtype(np.result_type(*dtypes))
    except TypeError:
        return as_dtype(np.result_type(*(FLOAT32 if dtype == BFLOAT16 else dtype for dtype in dtypes)))


def _product(name: str, terms: Sequence[Term], result: Labels, stretchy: Labels = (), dtype: Any = None) -> Tensor:
    final = _common_dtype(terms) if dtype is None else as_dtype(dtype)
    lengths = _lengths(name, terms, stretchy)
    left = [_plain(Term(tensor.astype(accumulator(final)), labels), lengths) for tensor, labels in terms]
    for step in _order(left, result):
        chosen = [left.pop(index) for index in sorted(step, reverse=True)]
        product = chosen.pop()
        while chosen:
            other = chosen.pop()
            needed = [*result, *(label for term in left + chosen for label in term.labels)]
            a, b = _summed(product, [*needed, *other.labels]), _summed(other, [*needed, *product.labels])
            kept = [label for label in dict.fromkeys([*a.labels, *b.labels]) if label in needed]
            labels = kept if left or chosen else result
            product = Term(contract(a, b, labels), labels)
        left.append(product)
    tensor, labels = _summed(left[0], result)
    if list(labels) != list(result):
        tensor = tensor.transpose([labels.index(label) for label in result])
    return tensor.astype(final)


def _stacked(name: str, operands: Sequence[Tensor], cores: Sequence[str], result: str, dtype: Any) -> Tensor:
    """A product over the last dims, labelled by `cores`, in which the dims before them broadcast."""
    counts = [tensor.ndim - len(core) for tensor, core in zip(operands, cores)]
    if min(counts) < 0:
        shapes = " and ".join(str(tensor.shape) for tensor in operands)
        raise ShapeError(f"{name} of {shapes} has an operand with too few dims. To scale by a number, use *.")
    terms = [Term(tensor, [*range(-count, 0), *core]) for tensor, core, count in zip(operands, cores, counts)]
    batch = range(-max(counts), 0)
    return _product(name, terms, [*batch, *result], batch, dtype)


def _loop_dtype(ufunc: np.ufunc, a: Tensor, b: Tensor, asked: Any) -> Any:
    """NumPy has no loops of these ufuncs for bfloat16 and float8, and so widens them."""
    if asked is None and (is_half(a.dtype) or is_half(b.dtype)):
        return ufunc.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    return asked


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
    a, b = _tensors(x1, x2)
    rows, columns = "m" if a.ndim > 1 else "", "n" if b.ndim > 1 else ""
    dtype = _loop_dtype(np.matmul, a, b, dtype)
    return _stacked("matmul", [a, b], [rows + "k", "k" + columns], rows + columns, dtype)


def _conjugated(x: Tensor) -> Tensor:
    return x.conj() if x.dtype.kind == "c" else x


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, axis: int = -1, dtype: Any = None) -> Tensor:
    a, b = (moveaxis(x, axis, -1) for x in _tensors(x1, x2))
    return _stacked("vecdot", [_conjugated(a), b], "kk", "", _loop_dtype(np.vecdot, a, b, dtype))


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Tensor:
    a, b = _tensors(a, b)
    if a.shape != b.shape:
        a, b = a.ravel(), b.ravel()
    return _product("vdot", [Term(_conjugated(a), range(a.ndim)), Term(b, range(b.ndim))], ())


def _paired(name: str, a: Tensor, b: Tensor, dims_a: Sequence[int], dims_b: Sequence[int]) -> Tensor:
    shared = dict(zip(dims_b, dims_a))
    right = [shared.get(dim, a.ndim + dim) for dim in range(b.ndim)]
    result = [label for label in [*range(a.ndim), *right] if label not in dims_a]
    return _product(name, [Term(a, range(a.ndim)), Term(b, right)], result)


@implements(np.dot)
def dot(a: Any, b: Any, out: None = None) -> Tensor:
    refuse_out(out)
    a, b = _tensors(a, b)
    return _paired("dot", a, b, [a.ndim - 1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else a * b


@implements(np.inner)
def inner(a: Any, b: Any) -> Tensor:
    a, b = _tensors(a, b)
    return _paired("inner", a, b, [a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else a * b


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any, out: None = None) -> Tensor:
    refuse_out(out)
    a, b = (x if x.ndim == 1 else x.ravel() for x in _tensors(a, b))
    return _paired("outer", a, b, [], [])


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = _tensors(a, b)
    pair = list(axes) if np.iterable(axes) else [range(-operator.index(axes), 0), range(axes)]
    dims = [normalize_axes(tuple(np.ravel(each).tolist()), x.ndim) for each, x in zip(pair, (a, b))]
    if len(pair) != 2 or len(dims[0]) != len(dims[1]):
        raise ShapeError(f"tensordot can't pair the axes {axes}. Give two lists of axes, of one length.")
    return _paired("tensordot", a, b, *dims)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Tensor:
    tensors = _tensors(*arrays)
    last = len(tensors) - 1
    if last < 1 or any(x.ndim != 2 and (x.ndim != 1 or 0 < i < last) for i, x in enumerate(tensors)):
        raise ShapeError("multi_dot takes two or more matrices, of which the first and last may be vectors.")
    terms = [Term(x, [i, i + 1] if x.ndim == 2 else [i or 1]) for i, x in enumerate(tensors)]
    return _product("multi_dot", terms, [0] * (tensors[0].ndim - 1) + [last + 1] * (tensors[-1].ndim - 1))


@implements(np.einsum)
def einsum(*operands: Any, out: None = None, dtype: Any = None, optimize: Any = True) -> Tensor:
    refuse_out(out)
    tape = tape_of(operands)
    places = range(1, len(operands)) if isinstance(operands[0], str) else range(0, len(operands) - 1, 2)
    lazy = [tape.tensor(operand) if at in places else operand for at, operand in enumerate(operands)]
    try:
        inputs, result, tensors = parse_einsum_input(lazy)
    except (ValueError, TypeError, IndexError) as refusal:
        raise ArgumentError(f"einsum can't read its subscripts: {refusal}") from None
    terms = [Term(*term) for term in zip(tensors, inputs.split(","))]
    for tensor, labels in terms:
        if tensor.ndim != len(labels) or len(set(zip(labels, tensor.shape))) != len(set(labels)):
            raise ShapeError(
                f'the einsum subscripts "{labels}" don\'t fit an operand that is {tensor.shape}. '
                "Give one for each dim, and repeat one only on dims of equal length."
            )
    return _product("einsum", terms, result, inputs, dtype)


@implements(np.trace)
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None) -> Tensor:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype, out)
