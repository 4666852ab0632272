import numpy as np
import pytest

import boxing as bx
from boxing import S
from tests.passes.support import Case

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))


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
