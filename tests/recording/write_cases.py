"""Functions that write in place. Each takes a (7, 6) and a (6, 6) array, and returns those to compare."""

import numpy as np

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def rows_and_columns(a, q):
    a[0], a[:, -1], a[2:5:2, ::-2] = 1.5, a[:, 0], [1, 2, 3]
    a[3, 4] = a[0, 0]
    return (a,)


@case
def siblings_overlap(a, q):
    top, bottom, apart = a[:4], a[2:], a[6]
    top += 1
    bottom[1] *= 2
    return a, top, bottom, apart


@case
def source_overlaps_target(a, q):
    a[1:] = a[:-1]
    q += q.T
    a[::-1] -= a
    return a, q


@case
def through_chains_of_views(a, q):
    view = a.T[1:, None, ::-1][::2, 0, 1:-1]
    view[1:] = 9
    np.moveaxis(a[None], 0, 2)[0, :2] -= 1
    np.flipud(q)[0] = a[0]
    np.split(a, [2, 2, 5])[2][...] = 4
    return a, q, view


@case
def a_function_changes_its_argument(a, q):
    def centre(array):
        array -= array.max(0)

    centre(a)
    return (a,)


@case
def reshape_is_a_view_or_a_copy(a, q):
    a.reshape(2, 21)[1, ::4] = 0
    a.T.reshape(-1)[:5] = 7
    q[:, :4].reshape(6, 2, 2)[:, 1] = 3
    q[:, :4].ravel()[0] = 5
    q.T.reshape(-1, order="F")[3] = 8
    return a, q


@case
def results_keep_their_operands_order(a, q):
    doubled, copied, kept = a.T * 2, a.T.copy(), np.copy(a.T)
    for each in doubled, copied, kept:
        each.reshape(-1)[0] = 100
        each.T.ravel()[1] = 200
    return doubled, copied, kept


@case
def complex_parts(a, q):
    z = a + 0j
    real = z.real
    real *= 2
    z.imag[1:] = np.inf
    z[0].real = -0.0
    return z, real


@case
def diagonals(a, q):
    seen = q.diagonal(1)
    diagonal = np.einsum("ii->i", q)
    diagonal += 1
    np.einsum("ij->ji", q)[1] = 2
    np.fill_diagonal(a, 3)
    np.fill_diagonal(a[1:], q[0])
    return a, q, seen


@case
def copies_that_are_none(a, q):
    a[0, 0] = np.nan
    np.nan_to_num(a, copy=False)
    for same in a.astype(float, copy=False), np.atleast_2d(a), a.real, a.conj(), np.astype(a, float, copy=False):
        same += 1
    for other in a.astype(float), a.copy(), a.flatten(), +a, a[[0, 1]], np.concatenate([a]), np.roll(a, 0):
        other += 1
    return (a,)


@case
def scalars_are_snapshots(a, q):
    element, cell = a[1, 1], a[1, 1, ...]
    a[1, 1] = 50
    total = element
    total += 1
    return element, cell, total, a


@case
def out_arguments(a, q):
    np.add(a, 1, out=a)
    np.multiply(a[1:], 2, out=a[:-1], where=q > 0)
    np.max(q, axis=0, out=a[0])
    np.clip(q, -1, 1, q)
    return a, q, np.negative(q[0], q[1])


@case
def masks(a, q):
    a[a > 1] = 0
    a[a[:, 0] < 0] = q[0]
    a[:, q[0] > 0] = 2
    a[1, q[1] > 0] = -3
    q[np.eye(6, dtype=bool)] = 4
    np.putmask(q, q < 0, a[1:])
    np.copyto(q, 5, where=a[:6] > 1)
    return a, q


@case
def index_arrays(a, q):
    a[[0, 3, 3]] += 1
    np.add.at(a, ([1, 1, 2], [0, 0, 5]), 0.5)
    np.subtract.at(q, [1, 1], 2)
    q[q.argmax(1), np.arange(6)] = 0
    np.put(a, [0, 41], [7, 8])
    np.put_along_axis(q, q.argmin(1)[:, None], 9, 1)
    return a, q


@case
def extremes_and_writes_along_an_axis(a, q):
    np.maximum.at(a, q.argmax(1) % 2, a[1, 0])
    np.minimum.at(a, np.s_[1:, [0, 0, 5]], a[:-1, :3] - 1)
    np.maximum.at(q, 1, 3)
    np.minimum.at(q, ([0, 0], [2, 2]), [0.5, -1.5])
    np.put_along_axis(a, np.array([[2], [0]]), a[:2] * 2, 0)
    return a, q


@case
def methods(a, q):
    a[2:].sort(0)
    q[1].fill(3)
    whole = np.zeros_like(a, dtype=np.int32)
    whole[:] = a * 10
    return a, q, whole


def arguments():
    rng = np.random.default_rng(0)
    return rng.normal(size=(7, 6)), rng.normal(size=(6, 6))
