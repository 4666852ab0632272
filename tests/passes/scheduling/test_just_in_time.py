import numpy as np

import boxing as bx
from boxing import S

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))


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
