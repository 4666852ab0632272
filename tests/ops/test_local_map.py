import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, kinds

MESH = bx.Mesh(x=3)
ROWS, COLUMNS, PENDING = MESH.layout(S(0)), MESH.layout(S(1)), MESH.layout(P())


def test_the_function_sees_the_layouts_asked_for_and_no_others():
    case, seen = Case(), []

    def doubled(shard):
        seen.append(shard.shape)
        return 2 * shard

    x, whole = case.input((7, 3), PENDING)
    case.output(bx.local_map(doubled, [x], in_layouts=[ROWS], out=(x.shape, x.dtype, ROWS)), 2 * whole, COLUMNS)
    assert kinds(case.compile()) == ["reduce_scatter", "all_to_all"]
    assert sorted(seen) == [(2, 3), (2, 3), (3, 3)]


def test_several_results_may_be_split_or_pending_and_shards_may_be_empty():
    def shifted_and_summed(shard, offsets, slices):
        return shard + offsets[slices.args[0][0], None], shard.sum()

    case, offsets = Case(), np.array([10.0, 20.0])
    x, whole = case.input((2, 4), COLUMNS)
    shifted, total = bx.local_map(
        shifted_and_summed,
        [x, offsets],
        in_layouts=[ROWS, MESH.layout()],
        out=[(x.shape, x.dtype, ROWS), ((), x.dtype, PENDING)],
        with_slices=True,
    )
    case.output(shifted, whole + offsets[:, None])
    case.output(total + 5, whole.sum() + 5)
    case.compile()


@pytest.mark.parametrize(
    ("function", "builtin", "words"),
    [
        (lambda shard: shard[:1], ValueError, r"test_local_map.py:\d+: on rank \d, result 0 .* is \(1, 3\), but"),
        (lambda shard: shard / 2, TypeError, "is float64, but out= declares int64"),
        (lambda shard: (shard, shard), ValueError, "returned 2 arrays"),
        (lambda shard: None, ValueError, "returned 0 arrays"),
        (lambda shard: shard.fill(0), ValueError, "read-only"),
    ],
)
def test_a_function_that_breaks_its_declaration_raises(function, builtin, words):
    case = Case()
    x, whole = case.input((7, 3), ROWS, "int64")
    case.output(bx.local_map(function, [x], in_layouts=[ROWS], out=(x.shape, x.dtype, ROWS)), whole)
    with pytest.raises(builtin, match=words):
        case.compile()


@pytest.mark.parametrize(
    ("in_layouts", "out", "words"),
    [
        ([ROWS, ROWS], ((7,), float, ROWS), "1 arguments and 2 in_layouts"),
        ([ROWS], ROWS, r"Give \(shape, dtype, layout\)"),
        ([ROWS], ((7,), float, COLUMNS), "result 0 of local_map is"),
        ([ROWS], ((7,), float, bx.Mesh(y=2).layout()), "Use one mesh"),
    ],
)
def test_a_malformed_declaration_is_refused_when_recorded(in_layouts, out, words):
    x = bx.Graph().input("x", (7,), float, ROWS)
    with pytest.raises(bx.BoxingError, match=words):
        bx.local_map(np.negative, [x], in_layouts=in_layouts, out=out)
