"""Loops over elements, rows and triangles of large arrays, which go on in NumPy."""

import operator
import warnings

import numpy as np
import pytest

import boxing as bx
import boxing.numpy as lazy
from boxing.errors import RunError, ShapeError
from tests.frontend.support import N, assert_same, data
from tests.shared_job import on_ranks


def factorise(xp, a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k] + 50
        a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a * 2


def substitute(xp, a):
    a, x = xp.round(4 * a), xp.zeros(len(a))
    for i in range(len(a)):
        x[i] = (a[i, :i] @ x[:i] + a[:i, i].sum()) % 7
    return x


def sweep(xp, a):
    """Views and copies from before the loop, overlapping operands, and a large step now and then."""
    rows, before, turned = a[::-1], a.copy(), a.T
    for i in range(3 * N):
        a[i % N, 1:] = a[i % N, :-1]
        turned[5, i % N] += rows[i % N, 3]
        if i % 150 == 149:
            before += a
            a *= 0.5
    return a, before, rows[2]


def grow(xp, a):
    kept = []
    for k in range(100, len(a)):
        block = a[:k, :k] * 3
        block[k // 2] = k
        block += a[1 : k + 1, :k]
        a[k, :k] = block.max(0)
        kept = [*kept[-2:], block]
    return a, *[block[1:] - block[:-1] for block in kept]


PROGRAMS = [(factorise, 200), (substitute, 200), (sweep, N), (grow, 200)]


def check_programs():
    for program, length in PROGRAMS:
        with bx.monitor() as m:
            made = program(lazy, a := bx.asarray(data(length, length)))
            bx.compute(made)
        assert_same([made, a], [program(np, A := data(length, length)), A])
        assert len(m.plans) < (3 * N if program is sweep else length) // 2  # half the passes


def opened(shape=(300, 200), layout=None):
    a, A = bx.asarray(data(*shape), layout), data(*shape)
    bx.compute(a + 1)
    for i in range(200):
        a[i % len(a), 0] = A[i % len(a), 0] = i
    return a, A


def check_other_holders():
    mesh = bx.Mesh(x=bx.world_size())
    for shape in (300, 200), (9, 4000):
        a, A = opened(shape)
        with bx.monitor() as m:
            a[7] += 1
            A[7] += 1
            assert a[7, 3] == A[7, 3] and (a[:, 1] * 2).max() == (A[:, 1] * 2).max()
        assert not m.plans
        for take in lambda a: a.to(mesh.layout()), lambda a: a + 0, bx.jit(lambda a: a[::-1][::-1] * 1):
            for is_computed in True, False:
                a, A = opened(shape)
                other, before = take(a), A.copy()
                bx.compute(other if is_computed else None)
                for each in a, A:
                    each[-1, -1] = each[0, 0] = -1
                assert_same([other, a], [before, A])


def check_errors():
    a, A = opened()
    with pytest.raises(ShapeError, match=r"test_direct\.py"):
        a[0] = a[1, :5]
    with pytest.raises(ShapeError, match=r"test_direct\.py"):
        a[0] + a[1, :5]
    assert_same(a, A)


def check_what_stays_recorded():
    def program(u):
        for i in range(1, 41):
            u[i, :i] = 1.0
        for _ in range(30):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
        return u

    for _ in range(2):
        assert_same(program(bx.asarray(data(300, 200))), program(data(300, 200)))
    u = program(bx.asarray(data(300, 200)))
    assert "pending" in repr(u)
    columns = bx.Mesh(x=bx.world_size()).layout(bx.S(1))
    assert (opened(layout=columns)[0][:20] * 2).layout == columns.fit((20, 200))


def check_warnings():
    a, A = opened()
    with warnings.catch_warnings(action="error"), np.errstate(divide="warn"):
        quotient = 1 / a[0]
    with np.errstate(divide="ignore"):
        assert_same(quotient, 1 / A[0])


CHECKS = [check_programs, check_other_holders, check_errors, check_what_stays_recorded, check_warnings]


@pytest.mark.parametrize("check", CHECKS)
def test_alone(check):
    check()


@pytest.mark.parametrize("check", CHECKS)
def test_on_three_ranks(check):
    on_ranks(3, check)


def ranks_that_differ():
    for write in (
        lambda a: operator.setitem(a, (0, 0), float(bx.rank())),
        lambda a: (operator.iadd if bx.rank() else operator.imul)(a[299], 5.0),
        lambda a: operator.iadd(a[0, :4] if bx.rank() else a[:4, 0], 5.0),
    ):
        a, _ = opened()
        write(a)
        with pytest.raises(RunError, match="the ranks differ"):
            bx.compute(a)
    del a
    # What is left pending differs too, and spoils no later loop.
    _ = [bx.asarray(data()) + 1 for _ in range(bx.rank())], float(bx.asarray(data()).sum())
    check_errors()


def test_ranks_that_write_different_values_are_told():
    on_ranks(3, ranks_that_differ)


def one_rank_does_more():
    def accumulate(a, passes):
        for i in range(passes):
            a[i + 1] += a[i]
        return a

    # The loop may end after one rank has set out to open its arrays, and before the others have.
    for extra, passes in (1, 199), (70, 199), *((20, passes) for passes in range(50, 135, 6)):
        a = bx.asarray(data(200, 200))
        bx.compute(a + 1)
        _unread = [a[0] * 2 for _ in range(extra * (bx.rank() == 1))]
        assert_same(accumulate(a, passes), accumulate(data(200, 200), passes))
    with np.errstate(all="raise" if bx.rank() == 0 else "ignore"):
        assert_same(accumulate(bx.asarray(data(200, 200)), 199), accumulate(data(200, 200), 199))
    check_other_holders()


def test_unread_work_or_an_errstate_on_one_rank_spoils_no_loop():
    on_ranks(3, one_rank_does_more)
