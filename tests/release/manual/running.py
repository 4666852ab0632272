import numpy as np
import boxing as bx
from boxing import B, P, S

mesh = bx.Mesh(dp=bx.world_size())
rows, whole = mesh.layout(S(0)), mesh.layout(B)
g = bx.Graph()
x = g.input("x", (10, 4), "float64", rows)
w = g.input("w", (4,), "float64", whole)
total = g.variable("total", (), "float64", whole, init=0)
g.output("y", x @ w, rows)
g.output("total", g.assign(total, total + (x @ w).sum()), whole)
plan = bx.compile(g)

X, W = np.arange(40.0).reshape(10, 4), np.ones(4)
with plan.load() as exe:
    out = exe(x=X, w=W)
assert (out["y"].numpy() == X @ W).all()  # collective: y is split
if bx.rank() == 0:
    print(float(out["total"]))  # local: every rank has it

addend = bx.from_local(np.full(6, bx.rank() + 1.0), mesh.layout(P()))
n = bx.world_size()
assert (bx.reshard(addend, rows).numpy() == n * (n + 1) / 2).all()

with plan.load() as exe:
    mine = rows.slices(X.shape, bx.rank())
    exe.inputs["w"][...] = W
    for step in range(3):
        exe.inputs["x"][...] = X[mine] * step
        exe.run()
        assert (exe.outputs["y"] == X[mine] @ W * step).all()
    assert float(exe.variables["total"]) == 3 * X.sum()

cluster = bx.Topology(ranks_per_host=8, network_bandwidth=1.25e9)  # bytes a second
plan = bx.compile(g, topology=cluster)
