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
def mark_stencils(offsets: Array, indices: Array, is_first: Array) -> None:
    """Mark each row whose columns are not those of the row before, moved on by one."""
    for row in range(1, len(offsets) - 1):
        width = offsets[row + 1] - offsets[row]
        differs = width != offsets[row] - offsets[row - 1]
        for at in range(offsets[row], offsets[row + 1]):
            differs = differs or indices[at] != indices[at - width] + 1
        is_first[row] |= differs


@kernel
def by_diagonals(firsts: Array, offsets: Array, weights: Array, out: Array) -> None:
    """Transpose the weights of each run of rows, from one of `firsts` to the next."""
    for run in range(len(firsts) - 1):
        top, height = firsts[run], firsts[run + 1] - firsts[run]
        start, width = offsets[top], offsets[top + 1] - offsets[top]
        for diagonal in range(width):
            for row in range(height):
                out[start + diagonal * height + row] = weights[start + row * width + diagonal]


@kernel
def stencil_sums(firsts: Array, offsets: Array, indices: Array, diagonals: Array, dense: Array, out: Array) -> None:
    """out = sparse @ a vector. The rows of a run share a stencil, so the first one's indices do for all."""
    for run in range(len(firsts) - 1):
        top = firsts[run]
        total, start = out[top : firsts[run + 1]], offsets[top]
        total[:] = 0
        for diagonal in range(offsets[top + 1] - start):
            weights, picked = diagonals[start + diagonal * len(total) :], dense[indices[start + diagonal] :]
            for row in range(uint64(len(total))):
                total[row] += weights[row] * picked[row]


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
