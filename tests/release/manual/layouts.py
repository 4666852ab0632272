import numpy as np
import boxing as bx
from boxing import B, P, S

mesh = bx.Mesh(dp=2, tp=2)
assert mesh.layout(dp=S(0)) == mesh.layout(S(0), B)  # by name or by position

nested = mesh.layout(S(0), S(0))  # two axes on one dim nest in mesh order
assert [nested.slices((6,), rank) for rank in range(4)] == [
    (slice(0, 2),),
    (slice(2, 3),),
    (slice(3, 5),),
    (slice(5, 6),),
]

swapped = mesh.spec(("tp", "dp"))  # by tensor dim, outermost axis first
assert swapped.slices((6,), 1) == (slice(3, 5),)

g = bx.Graph()
x = g.input("x", (5, 3), "float64", mesh.layout(dp=S(0)))
total = g.variable("total", (3,), "float64", mesh.layout(), init=0)
g.output("so_far", g.assign(total, total + x.sum(axis=0)))

run = bx.compile(g).load(transport="simulate")
run(x=np.ones((5, 3)))
assert run(x=np.ones((5, 3)))["so_far"].numpy().tolist() == [10, 10, 10]
