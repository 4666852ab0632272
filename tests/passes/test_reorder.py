import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case

MESH = bx.Mesh(x=3)
WHOLE, ROWS, PENDING = MESH.layout(), MESH.layout(S(0)), MESH.layout(P())


def steps(plan):
    return [node.op.name for node in plan._compilation.compiled.program]


@pytest.mark.parametrize("independent_first", [True, False])
def test_independent_work_runs_between_a_start_and_its_wait(independent_first):
    case = Case()
    (x, a), (y, b) = case.input((30, 30), ROWS), case.input((30, 30), ROWS)
    if independent_first:
        case.output(np.sort(y), np.sort(b))
    case.output(np.tanh(x.T @ x), np.tanh(a.T @ a))
    if not independent_first:
        case.output(np.sort(y), np.sort(b))
    order = steps(case.compile())
    assert order.index("all_reduce") < order.index("sort") < order.index("wait")
    order = steps(case.compile(disable=["reorder"]))
    assert order.index("wait") == order.index("all_reduce") + 1


def forward_and_back(layers=6):
    """Each weight is used on the way in and on the way out, as in training."""
    case = Case()
    h, reference = case.input((120, 30), ROWS)
    weights = [case.input((30, 30), ROWS) for _ in range(layers)]
    for w, b in weights + weights[::-1]:
        h, reference = np.tanh(h @ w.to(WHOLE) / 9), np.tanh(reference @ b / 9)
    case.output(h, reference, ROWS)
    return case


def test_weight_is_gathered_again_only_to_keep_within_the_limit():
    case, weight = forward_and_back(), 30 * 30 * 8
    free = case.compile()
    assert free.bytes_received == 6 * weight * 2
    assert case.compile(memory_limit=free.peak_bytes).bytes_received == free.bytes_received
    limit = free.peak_bytes - 3 * weight
    tight = case.compile(memory_limit=limit)
    assert tight.peak_bytes <= limit
    assert free.bytes_received < tight.bytes_received < 12 * weight * 2
    assert case.compile(memory_limit=limit, disable=["regather"]).bytes_received == 12 * weight * 2


def test_limit_that_the_program_meets_as_written_is_met():
    case = Case()
    x, a = case.input((300, 30), ROWS, "float32")
    case.output(x.astype("float64").to(WHOLE), a.astype("float64"), WHOLE)
    free, written = case.compile(), case.compile(optimize=False)
    assert (free.bytes_received, written.bytes_received) == (2 * a.nbytes, 4 * a.nbytes)
    assert case.compile(memory_limit=written.peak_bytes).peak_bytes <= written.peak_bytes < free.peak_bytes


def test_plan_that_cannot_fit_names_the_tensors_at_the_peak():
    with pytest.raises(MemoryError, match=r"(?s)memory_limit is 1,000.*x0: float64\[120, 30\].*support\.py"):
        forward_and_back().compile(memory_limit=1000)


def test_gradients_are_scattered_as_they_are_made_even_if_all_updates_are_written_last():
    graph, weight = bx.Graph(), 90 * 90 * 4
    h = graph.input("x", (6, 90), "float32", ROWS)
    weights = [graph.input(f"w{layer}", (90, 90), "float32", WHOLE) for layer in range(12)]
    for w in weights:
        h = np.tanh(h @ w)
    for layer, gradient in enumerate(bx.grad(h.sum(), weights)):
        graph.output(f"step{layer}", 0.1 * gradient, ROWS)
    limit = (12 + 12 // 3 + 4) * weight
    assert bx.compile(graph, memory_limit=limit).peak_bytes <= limit
