import os
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from boxing.errors import VerificationError
from boxing.passes.verify import verify_scheduled
from tests.passes.support import Case, kinds

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))


def test_implicit_communication_warns_or_raises_at_the_users_line():
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(x - x.mean(0) ** 2, a - a.mean(0) ** 2, ROWS)
    with pytest.warns(bx.BoxingWarning, match=r"test_options.py:\d+: .*reduces a split dim"):
        case.compile(implicit="warn")
    with pytest.raises(bx.BoxingError, match="all_reduce"):
        case.compile(implicit="error")


@pytest.mark.parametrize("optimize", [True, False])
def test_boxing_calls_and_output_layouts_are_not_implicit(optimize):
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(x - bx.all_reduce(x.mean(0), "x") ** 2, a - a.mean(0) ** 2, WHOLE)
    case.output(2 * (x.T @ x), 2 * (a.T @ a), WHOLE)
    with warnings.catch_warnings(action="error"):
        assert kinds(case.compile(implicit="error", optimize=optimize))


def test_reducing_where_nothing_is_pending_warns_and_keeps_the_value():
    case = Case()
    x, a = case.input((4,), WHOLE)
    with pytest.warns(bx.BoxingWarning, match="no reduction pending"):
        case.output(bx.all_reduce(x, "x"), a)
    assert kinds(case.compile()) == []


@pytest.mark.parametrize("reduce_avg", [True, False])
@pytest.mark.parametrize("ranks", [3, 6])
def test_reproducible_average_follows_its_formula_bit_for_bit(ranks, reduce_avg):
    mesh, graph = bx.Mesh(x=ranks), bx.Graph()
    layout = mesh.layout(P("avg"))
    graph.output("y", graph.input("x", (50,), "float32", layout), mesh.layout())
    addends = np.random.default_rng(0).standard_normal((ranks, 50), "float32")
    plan = bx.compile(graph, reproducible=True, reduce_avg=reduce_avg)
    result = plan.simulate(x=bx.from_shards(dict(enumerate(addends)), layout, (50,)))["y"].numpy()
    expected = sum(addends * np.float32(1 / ranks)) if reduce_avg else sum(addends) / np.float32(ranks)
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimise": True}, "Did you mean optimize"),
        ({"disable": ["fusion"]}, "Choose from dead_code"),
        ({"disable": 3}, "Choose from dead_code"),
        ({"bucket_bytes": "4MB"}, "number of bytes"),
        ({"memory_limit": -1}, "number of bytes"),
        ({"implicit": "raise"}, '"allow", "warn" or "error"'),
        ({"topology": 4}, "bx.Topology"),
    ],
)
def test_bad_option_is_named_with_its_remedy(options, message):
    case = Case()
    case.output(*case.input((4,), ROWS))
    with pytest.raises(bx.BoxingError, match=message):
        case.compile(**options)


def test_compiling_leaves_the_graph_as_it_was():
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(x.T @ x, a.T @ a)
    before = case.graph.program
    assert str(case.compile()) == str(case.compile())
    assert case.graph.program == before


def test_plans_are_the_same_under_different_hash_seeds():
    script = (
        "import boxing as bx\n"
        "from boxing.ir.program import format_program\n"
        "from tests.passes.random_programs import random_case\n"
        "for seed in range(12):\n"
        "    print(*format_program(bx.compile(random_case(seed).graph)._compilation.compiled.program), sep='\\n')\n"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, timeout=120)
        for seed in ("1", "2")
    ]
    assert b"all_" in runs[0]
    assert runs[0] == runs[1]


def test_deep_chain_hits_no_recursion_limit():
    case = Case()
    x, a = case.input((4,), MESH.layout(P()))
    for _ in range(sys.getrecursionlimit() + 500):
        x, a = -x, -a
    case.output(x, a)
    assert kinds(case.compile()) == ["all_reduce"]


def test_verifier_rejects_corrupted_programs():
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(np.tanh(x.T @ x), np.tanh(a.T @ a))
    program = case.compile()._compilation.compiled.program
    start, wait = (next(n for n in program if n.op.name == name) for name in ("all_reduce", "wait"))
    wrong_kind = replace(start, op=replace(start.op, pattern=start.op.pattern._replace(reduction="max")))
    for corrupted, message in [
        ([n for n in program if n is not wait], "not finished"),
        ([n for n in program if n is not start], "not under way"),
        ([wrong_kind if n is start else n for n in program], "doesn't take"),
    ]:
        with pytest.raises(VerificationError, match=message):
            verify_scheduled(tuple(corrupted))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_reduction_that_was_asked_for_is_not_implicit(dtype):
    case = Case()
    x, a = case.input((6, 4), ROWS, dtype)
    case.output(bx.all_reduce(x.sum(0), "x"), a.sum(0))
    case.output((x.T @ x).to(MESH.layout()), a.T @ a)
    assert kinds(case.compile(implicit="error")) == ["all_reduce"]


def test_named_collective_of_an_array_points_to_reshard():
    with pytest.raises(bx.BoxingError, match=r"bx\.reshard"):
        bx.all_reduce(np.ones(3), "x")
