"""Mask reads that no name comes to hold compute nothing."""

import numpy as np
import pytest

import boxing as bx
from boxing.frontend.lazy.passing import passing_reads
from tests.frontend.support import assert_same, data, simulated
from tests.shared_job import on_ranks

LAZY = [
    "a[m] *= -1",
    "a[a > 0] += 2",
    "a[m] = -a[m] ** 2 + b[m]",
    "a[m] -= b[m] / 4",
    "a[~m] **= 2",
    "a[m] = b[m] > a[m]",
    "whole[m] = a[m] * 3",
    "a.T[m] += a[m]",
    "m[m] ^= b[m] > 0",
    "tall[rows] = tall[rows] * pair",
    "a = tall[rows].mean(axis=0)",
    "a = whole[m].mean() + (whole[m] * 2).sum() + whole.astype('f4')[m].mean()",
    "a[none] += b[none]",
]
COUNTED = [
    "a[m] = a[m] + ramp",
    "a[a > 0] = b[a > 0] * 2",
    "a[m] = b[m] + np.abs(a[m])",
    "a[m] = np.abs(a[m]) + b[m]",
    "whole[m] = 2 ** whole[m]",
    "a[m] += b[flipped]",
    "a = tall[rows].sum(axis=1)",
    "a = whole[m].sum(keepdims=True)",
    "a[m] %= ramp",
]


def run(statement, convert):
    a, tall = data(), np.round(data(17_001, 2) * 8)
    given = {"a": a, "b": data(seed=1), "whole": np.abs(a * 4).astype(int), "tall": tall, "pair": np.array([2.0, 3])}
    names = {"np": np, "ramp": 1 + np.arange((a > 0).sum())} | {name: convert(each) for name, each in given.items()}
    exec("m, none, rows = a > 0, a > 99, tall[:, 0] > 1; flipped = m[::-1]", names)
    with bx.monitor() as monitor:
        exec(statement, names)
    return [names[name] for name in ("a", "m", "whole", "tall")], len(monitor.plans)


def check(statement):
    got, runs = run(statement, bx.asarray)
    assert_same(got, run(statement, np.copy)[0])
    assert (runs == 0) == (statement in LAZY)


@pytest.mark.parametrize("statement", LAZY + COUNTED)
def test_they_equal_numpy(statement):
    with simulated():
        check(statement)


def check_some():
    for statement in LAZY[2], LAZY[10], *COUNTED[:3]:
        check(statement)


def test_on_three_ranks():
    on_ranks(3, check_some)


@pytest.mark.parametrize(
    "statement",
    [
        "kept = a[m]",
        "kept = a[m] + 1",
        "d['key'] = a[m]",
        "d[k] += a[m]",
        "b[m] = kept = a[m]",
        "b[m] = (kept := a[m]) + 1",
        "b[m] = f(a[m])",
        "b[m] = a[m] if c else 0",
        "kept = a[m].T",
        "b[m] = [a[m]]",
    ],
)
def test_a_read_that_may_be_kept_is_not_passing(statement):
    code = compile(statement, "", "exec")
    # The target of += passes too, but is no mask read here.
    assert passing_reads(code) <= (passing_reads(compile("d[k] += 1", "", "exec")) if "+=" in statement else set())
