"""`bx.asarray`: lazy arrays from whole values, of which each rank copies only its part."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from boxing.errors import DTypeError, ShapeError, user_line
from boxing.frontend.lazy.handles import Handle, local, making_tape, rooted, unwrapped
from boxing.frontend.traces import agreement
from boxing.frontend.traces.sessions import Session, current
from boxing.frontend.traces.versions import SMALL, Version
from boxing.ir import Spec
from boxing.ir.spec import as_dtype, as_shape, fitted
from boxing.layouts import Layout, box_shape, box_slices
from boxing.recording import Tensor
from boxing.recording.dispatch import refuse_lookalike
from boxing.recording.operand import Operand
from boxing.recording.trees import leaves
from boxing.recording.view_functions import memory_order
from boxing.recording.views import base_type
from boxing.runtime.arrays.datasets import is_dataset
from boxing.runtime.arrays.shards import ArrayType, Shards, addend_of
from boxing.sparse.blocks import RowBlocks
from boxing.sparse.matrix import SparseMatrix
from boxing.sparse.values import is_sparse


def asarray(value: Any, layout: Layout | None = None) -> Any:
    """A lazy array, copied from a whole value that every rank has.

    Of a memmap, or an h5py or zarr dataset, a rank reads only its part. With no layout, a small array is whole on
    every rank, and a large one is split over the current mesh. A scipy sparse matrix is split by rows.
    """
    if is_sparse(value):
        return _split_matrix(value, layout, current())
    if isinstance(value, list | tuple) and (joined := stacked(value)) is not None:
        return joined if layout is None else joined.to(layout)
    if (tape := making_tape()) is not None and not isinstance(value, Operand):
        value = tape.tensor(value)
    if isinstance(value, Handle | Tensor):
        return value.copy("K") if layout is None else value.to(layout)
    refuse_lookalike(value)
    if not (is_dataset(value) or isinstance(value, np.memmap)):
        try:
            value = np.asarray(unwrapped(value) if isinstance(value, list | tuple) else value)
        except ValueError as error:
            raise ShapeError(f"this value is no array: {error} Give rows of one length.") from None
    return placed(value, layout, current())


def _split_matrix(matrix: Any, layout: Layout | None, session: Session) -> SparseMatrix:
    chosen = session.layout_for(matrix.shape[:1]) if layout is None else layout
    # A graph's plan may be simulated, or loaded on any communicator, so it needs every rank's rows.
    is_for_all = session.comm is None or making_tape() is not None
    blocks = RowBlocks(matrix, chosen, rank=None if is_for_all else session.rank)
    return SparseMatrix(blocks, partial(_dense_operand, session.on(chosen.mesh)))


def _dense_operand(session: Session, value: Any) -> Any:
    refuse_lookalike(value)
    return asarray(value) if making_tape() else placed(np.asarray(value), None, session)


def stacked(items: Any) -> Any:
    """Nested sequences as one array, if they hold any that NumPy can't read at once."""
    if not any(isinstance(leaf, Operand) for leaf in leaves(unwrapped(items))):
        return None
    rows: Any = [item if isinstance(item, Operand | np.ndarray) else asarray(item) for item in items]
    return np.stack(rows)


def placed(value: Any, layout: Layout | None, session: Session) -> Any:
    """`value` has a shape and a dtype, and can be sliced."""
    if value.shape is None:
        raise DTypeError("this dataset has no shape, so it holds no array. Pass another.")
    spec, is_file = Spec(as_shape(value.shape), as_dtype(value.dtype)), type(value) is not np.ndarray
    chosen = session.layout_for(spec.shape) if layout is None else layout
    fit = fitted(chosen, spec, "the array")
    session = session.on(fit.mesh) if layout is not None else session
    if not spec.shape or (spec.size <= SMALL and session.is_everywhere(chosen)):
        return local(np.array(value[...], spec.dtype), session)
    session.trace.hold(spec.size * spec.dtype.itemsize // session.ranks, session)
    buffers = {}
    for rank in fit.mesh.ranks if session.comm is None else [session.rank]:
        if (box := fit.box(spec.shape, rank)) is not None:
            shard = Spec(box_shape(box), spec.dtype)
            buffer = buffers[rank] = session.pool.take(*shard, shard.size * spec.dtype.itemsize)
            if buffer.size:
                buffer[...] = addend_of(np.asarray(value[box_slices(box)]), fit, rank)
    version = Version(base_type(spec, None if is_file else memory_order(value.strides)))
    version.storage = Shards(ArrayType(*spec, chosen, session.comm, session.rank, session.timeout), buffers)
    version.layout, version.placed, version.source = chosen, layout is not None, user_line()
    version.checksum = 0 if is_file or session.comm is None else agreement.checksum_of(value)
    return rooted(version, session)
