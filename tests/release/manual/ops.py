import numpy as np

import boxing as bx

mesh = bx.Mesh(tp=4)
g = bx.Graph()
logits = g.input("logits", (8, 50_000), "float32", mesh.layout(tp=bx.S(1)))
g.output("weights", bx.nn.softmax(logits))

# Two all-reduces, each of one float32 a row. The 1.6 MB of logits stay where they are.
assert bx.compile(g).bytes_received == 2 * (2 * 8 * 4 * 3)

g = bx.Graph()
x = g.input("x", (6,), "float64", mesh.layout(tp=bx.S(0)))
(slopes,) = bx.grad((x**2).sum(), [x])
g.output("slopes", slopes)
assert (bx.compile(g).simulate(x=np.arange(6.0))["slopes"].numpy() == 2 * np.arange(6)).all()
