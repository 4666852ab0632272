import numpy as np
import boxing as bx
from boxing import P, S

mesh = bx.Mesh(dp=3)
g = bx.Graph()
a, b = (g.input(name, (6, 4), "float32", mesh.layout(P())) for name in "ab")
g.output("y", np.tanh(bx.all_reduce(a, "dp") + 2 * bx.all_reduce(b, "dp")), mesh.layout(S(0)))

assert [c.kind for c in bx.compile(g, optimize=False).collectives] == ["all_reduce", "all_reduce"]
assert [c.kind for c in bx.compile(g).collectives] == ["reduce_scatter"]
