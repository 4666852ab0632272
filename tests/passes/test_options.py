import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, kinds

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))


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


def test_named_collective_of_an_array_points_to_reshard():
    with pytest.raises(bx.BoxingError, match=r"bx\.reshard"):
        bx.all_reduce(np.ones(3), "x")
