"""The compiled loops of look-ups and sparse products. They check nothing: every index was checked on its way in.

Indices are made unsigned, as numba then leaves out its test for negative ones.
"""

from numba import uint64

from boxing.sparse.bucketize_kernels import Array, kernel


@kernel
def gather_sums(offsets: Array, indices: Array, weights: Array, dense: Array, out: Array) -> None:
    """out = sparse @ dense. Empty `weights` stand for ones."""
    width, weighted = dense.shape[1], len(weights) > 0
    for row in range(len(offsets) - 1):
        total = out[row]
        if width == 1 and weighted:
            scalar = out.dtype.type(0)
            for at in range(uint64(offsets[row]), uint64(offsets[row + 1])):
                scalar += weights[at] * dense[uint64(indices[at]), 0]
            total[0] = scalar
            continue
        total[:] = 0
        for at in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            picked, weight = dense[uint64(indices[at])], weights[at] if weighted else weights.dtype.type(1)
            for column in range(width):
                total[column] += weight * picked[column]


@kernel
def scatter_sums(offsets: Array, indices: Array, weights: Array, dense: Array, scale: Array, out: Array) -> None:
    """out += scale[0] * sparse.T @ dense. Empty `weights` stand for ones."""
    width, weighted, factor = dense.shape[1], len(weights) > 0, scale[0]
    for row in range(len(offsets) - 1):
        given = dense[row]
        if width == 1 and weighted:
            scalar = factor * given[0]
            for at in range(uint64(offsets[row]), uint64(offsets[row + 1])):
                out[uint64(indices[at]), 0] += weights[at] * scalar
            continue
        for at in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            total, weight = out[uint64(indices[at])], factor * weights[at] if weighted else factor
            for column in range(width):
                total[column] += weight * given[column]


@kernel
def deviations(values: Array, columns: Array, centres: Array, sums: Array) -> None:
    """Add to each column's row of `sums`: its count, and its values' distances from its centre and their squares."""
    for at in range(len(values)):
        column = uint64(columns[at])
        distance = values[at] - centres[column]
        sums[column, 0] += 1
        sums[column, 1] += distance
        sums[column, 2] += distance * distance
