import numpy as np
import boxing as bx
from boxing import S

mesh = bx.Mesh(dp=2, tp=2)
g = bx.Graph()
x = g.input("x", (64, 128), "float64", mesh.layout(dp=S(0)))  # rows split over dp
w1 = g.input("w1", (128, 256), "float64", mesh.layout(tp=S(1)))
w2 = g.input("w2", (256, 128), "float64", mesh.layout(tp=S(0)))
g.output("y", np.tanh(x @ w1) @ w2, mesh.layout(dp=S(0)))  # recorded; nothing has run
plan = bx.compile(g)  # needs no MPI

X, W1, W2 = (np.random.default_rng(0).normal(size=t.shape) for t in (x, w1, w2))
y = plan.load()(x=X, w1=W1, w2=W2)["y"].numpy()  # or plan.simulate(x=X, ...), in one process
if bx.rank() == 0:
    print(plan, np.allclose(y, np.tanh(X @ W1) @ W2), sep="\n")
